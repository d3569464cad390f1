"""Reading images' captions, in whichever form they come."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ekphra.images.paths import find_images
from ekphra_training.data.example import Example, left_out, read_text
from ekphra_training.data.readers.coco import read_layouts
from ekphra_training.data.readers.documents import read_json
from ekphra_training.data.readers.finder import Finder
from ekphra_training.data.readers.tables import read_table

__all__ = ["Example", "read_examples", "with_model_captions"]


def read_examples(images: Path | None, captions: Sequence[Path], boxes: Path | None = None) -> list[Example]:
    """The examples that have a caption. With no `captions`, they are in text files beside the images."""
    finder, merged, empty = Finder(images), dict[object, Example](), []
    layouts = read_layouts(boxes) if boxes else {}
    for source in captions or filter(None, [images]):
        for entry in _read_sidecars(images or source, source) if source.is_dir() else _read_file(source):
            path = finder.find(str(entry.path))
            texts = tuple(text for text in entry.captions if re.search(r"[^\W_]", text))
            empty += [entry.path] * (len(entry.captions) - len(texts) if entry.captions else 1)
            objects = layouts.get(entry.id, layouts.get(path.name))
            known = merged.get(key := path if entry.path.name else entry.id)
            merged[key] = replace(
                known or replace(entry, path=path, objects=objects), captions=(known.captions if known else ()) + texts
            )
    left_out("captions that are empty or absent", empty)
    if not (examples := [one for one in merged.values() if one.captions]):
        places = ", ".join(map(str, captions)) or f".txt files beside the images in {images}"
        raise ValueError(f"found no captions in {places}")
    return examples


def with_model_captions(examples: Sequence[Example], modelled: Sequence[Example]) -> list[Example]:
    more = {one.path: one.captions for one in modelled}
    left_out("captions by a model, for images that have no other", list(more.keys() - {one.path for one in examples}))
    return [
        replace(one, captions=one.captions + more.get(one.path, ()), modelled=len(more.get(one.path, ())))
        for one in examples
    ]


def _read_file(path: Path) -> list[Example]:
    text = read_text(path)
    try:
        is_json = path.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\{|\[\s*[\]{])", text)
        return read_json(text) if is_json else read_table(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_sidecars(images: Path, texts: Path) -> Iterator[Example]:
    """NAME.txt or NAME.jpg.txt, at the image's place under `texts`. Each line is a caption."""
    listings: dict[Path, dict[str, Path]] = {}
    for found in find_images(images):
        image = Path(found).relative_to(images)
        if image.parent not in listings:
            listings[image.parent] = {one.name.casefold(): one for one in (texts / image.parent).glob("*")}
        names = (f"{name}.txt".casefold() for name in (image.name, image.stem))
        file = next(filter(None, map(listings[image.parent].get, names)), None)
        lines = read_text(file).splitlines() if file else []
        yield Example(image.as_posix(), image, tuple(filter(str.strip, lines)))
