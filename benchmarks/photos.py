"""The benchmarks' inputs."""

import itertools
from pathlib import Path

import click
from PIL import Image

FULL_SIZE = 500  # pixels on the long side

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


def full_size(folder: Path) -> list[Path]:
    photos = [path for path in sorted(folder.glob("*.jpg")) if max(Image.open(path).size) >= FULL_SIZE]
    print(f"{len(photos)} full-size JPEGs")
    return photos


def link(photos: list[Path], count: int, folder: Path) -> Path:
    """A folder of exactly so many images."""
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos)):
        (folder / f"{number:05}.jpg").symlink_to(photo.resolve())
    return folder
