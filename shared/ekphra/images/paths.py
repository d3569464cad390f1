"""Finding the images in folders, and naming them."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .tif .tiff .bmp .heic .heif .hif .avif".split()  # noqa: SIM905
)


def path_id(path: str | os.PathLike[str]) -> str:
    """The path as valid Unicode: a byte that isn't UTF-8 is written as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def find_images(
    path: str | os.PathLike[str],
    on_skip: Callable[[str], object] = lambda path: None,
    _parents: frozenset[Path] = frozenset(),
) -> Iterator[str]:
    """Lazily walk a folder in name order, following links and leaving out hidden entries.

    Anything that can't be listed, a file included, is yielded as it is: reading it then gives the result or error.
    """
    try:
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    except (OSError, ValueError):
        yield os.fspath(path)
        return
    if (real := Path(path).resolve()) in _parents:
        return
    for name in names:
        try:
            mode = os.stat(entry := os.path.join(path, name)).st_mode
        except OSError:  # a link that is broken, loops, or leads somewhere forbidden
            mode = stat.S_IFREG
        if stat.S_ISDIR(mode):
            yield from find_images(entry, on_skip, _parents | {real})
        elif stat.S_ISREG(mode) and has_image_suffix(name):
            yield entry
        else:
            on_skip(entry)
