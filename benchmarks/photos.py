"""The benchmarks' inputs."""

import itertools
from pathlib import Path

import click
import pillow_heif
from PIL import Image

from ekphra.system.files import cache_folder, digest, replacing

FULL_SIZE = 500  # pixels on the long side
PHONE, LARGE = (4032, 3024), (8064, 6048)
KINDS = {
    "128 px JPEG": ((128, 96), "JPEG"),
    "12 MP JPEG": (PHONE, "JPEG"),
    "48 MP JPEG": (LARGE, "JPEG"),
    "12 MP HEIC": (PHONE, "HEIF"),
    "48 MP HEIC": (LARGE, "HEIF"),
    "12 MP HEIC with a preview": (PHONE, "HEIF with a preview"),
    "48 MP HEIC with a preview": (LARGE, "HEIF with a preview"),
    "12 MP PNG": (PHONE, "PNG"),
    "48 MP PNG": (LARGE, "PNG"),
}
PREVIEW = 320  # pixels on the long side
TILE = 1008  # COCO's photos, enlarged to this and set side by side, make files as large as a phone's

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


def full_size(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.jpg")) if max(Image.open(path).size) >= FULL_SIZE]


def link(photos: list[Path], count: int, folder: Path) -> Path:
    """A folder of exactly so many images."""
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos)):
        (folder / f"{number:06}.jpg").symlink_to(photo.resolve())
    return folder


def made_of(photos: list[Path], kind: str) -> Path:
    """A file of one of the `KINDS`, kept in the cache folder."""
    (width, height), form = KINDS[kind]
    if (path := cache_folder("benchmarks") / digest(photos[0].read_bytes(), KINDS[kind], TILE)).exists():
        return path
    mosaic, side = Image.new("RGB", (width, height)), min(TILE, width)
    for corner, photo in zip(itertools.product(range(0, width, side), range(0, height, side)), itertools.cycle(photos)):
        mosaic.paste(Image.open(photo).resize((side, side)), corner)
    with replacing(path) as partial:
        if form.startswith("HEIF"):
            options = {"quality": 50, "tile_size": 512, "enc_params": {"preset": "ultrafast"}}
            pillow_heif.from_pillow(mosaic).save(partial, thumbnails=[PREVIEW] * ("preview" in form), **options)
        else:
            mosaic.save(partial, form, quality=92)
    return path
