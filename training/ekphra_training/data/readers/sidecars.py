"""Captions in text files, one for each image."""

import re
from pathlib import Path

from ekphra.datasets.text import decode_text
from ekphra.images.paths import find_images
from ekphra_training.data.example import Example

SUFFIXES = (".txt", ".caption")


def read_sidecars(images: Path, texts: Path) -> list[Example]:
    """NAME.txt, NAME.jpg.txt or NAME.caption, at the image's place under `texts`. Empty if there is no such file."""
    listings: dict[Path, dict[str, Path]] = {}
    examples = []
    for found in find_images(images):
        image = Path(found).relative_to(images)
        if image.parent not in listings:
            listings[image.parent] = {one.name.casefold(): one for one in (texts / image.parent).glob("*")}
        names = (f"{name}{suffix}".casefold() for suffix in SUFFIXES for name in (image.name, image.stem))
        file = next(filter(None, map(listings[image.parent].get, names)), None)
        examples.append(Example(image.as_posix(), Path(found), lines(decode_text(file.read_bytes())) if file else ()))
    return examples if any(one.captions for one in examples) else []


def lines(text: str) -> tuple[str, ...]:
    """Each is a caption. `str.splitlines` would also split at characters that are part of one."""
    return tuple(filter(str.strip, re.split("[\r\n]", text)))
