"""Finding the images in folders, and naming them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .tif .tiff .bmp .heic .heif .hif .avif".split()  # noqa: SIM905
)


def path_id(path: str | os.PathLike[str]) -> str:
    """The path as valid Unicode: a byte that isn't UTF-8 is written as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122  (a Path for each entry is slow)


def find_images(
    path: str | os.PathLike[str],
    on_skip: Callable[[str], object] = lambda path: None,
    _parents: frozenset[Path] = frozenset(),
) -> Iterator[str]:
    """Lazily walk a folder in name order, following links and leaving out hidden entries.

    Anything that can't be listed, a file included, is yielded as it is: reading it then gives the result or error.
    """
    try:
        with os.scandir(path) as listing:
            entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda e: e.name)
    except (OSError, ValueError):
        yield os.fspath(path)
        return
    if (real := Path(path).resolve()) in _parents:
        return
    for entry in entries:
        try:
            folder, special = entry.is_dir(), not entry.is_file() and Path(entry).exists()
        except OSError:  # a link that loops, or leads somewhere forbidden
            folder = special = False
        if folder:
            yield from find_images(entry.path, on_skip, _parents | {real})
        elif has_image_suffix(entry.name) and not special:
            yield entry.path
        else:
            on_skip(entry.path)
