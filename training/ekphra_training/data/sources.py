"""The sources of captions that the default recipe learns from, and the model-labelled ones that the project keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ekphra_training.data.example import Example

LABELS = Path(__file__).parent / "captions"
PLAIN = "plain"  # the project's own captions


@dataclass(frozen=True)
class Source:
    style: int  # the decoder's
    weight: float  # how many times an epoch a record with no image is drawn
    encoded: bool = False  # whether the text tower reads it, which is slow, to synthesise its images


SOURCES = {
    "": Source(0, 0.5),  # the main data set
    "coco": Source(0, 0.5),
    PLAIN: Source(1, 2.5, encoded=True),
    "nocaps": Source(2, 1.6, encoded=True),
    "xm3600": Source(3, 0.8, encoded=True),
    "vizwiz": Source(4, 0.4, encoded=True),
    "cc3m": Source(5, 0.3),
    "iapr": Source(6, 0.15),
}
STYLES = 1 + max(source.style for source in SOURCES.values())


class _Line(msgspec.Struct):
    captions: tuple[str, ...]
    source: str = PLAIN
    file_name: str = ""


def labelled_pictures(folder: Path) -> list[Example]:
    """The pictures in this folder that the project has captions for."""
    lines = (line for line in _lines(LABELS / "pictures.jsonl") if (folder / line.file_name).is_file())
    return [Example(line.file_name, folder / line.file_name, line.captions, source=PLAIN) for line in lines]


def read_texts(paths: Sequence[Path]) -> list[Example]:
    """Captions with no image. Each line of a file is JSON, with the `captions` of one picture and their `source`."""
    lines = [line for path in paths for line in _lines(path)]
    if unknown := {line.source for line in lines} - SOURCES.keys():
        raise ValueError(f"the source {min(unknown)!r} isn't one of {', '.join(filter(None, SOURCES))}")
    return [Example(n, Path(f"text {n}"), line.captions, source=line.source) for n, line in enumerate(lines)]


def _lines(path: Path) -> Iterator[_Line]:
    try:
        return (line for line in msgspec.json.Decoder(_Line).decode_lines(path.read_bytes()) if line.captions)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path}: {error}") from error
