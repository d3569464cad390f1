"""Finding the images in folders, and naming them."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

OnSkip = Callable[[str], object]  # is told of each file that is left out

SUFFIXES = frozenset(
    """.jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .tif .tiff .bmp .heic .heif .hif .avif .jxl
    .dng .cr2 .cr3 .nef .nrw .arw .raf .orf .rw2 .pef .srw""".split()  # noqa: SIM905
)
# Where Synology, QNAP, Windows and macOS keep thumbnails, deleted files, snapshots and resource forks.
SYSTEM_FOLDERS = frozenset(
    """@eadir #recycle #snapshot @recycle @recently-snapshot @__thumb $recycle.bin recycler __macosx
    lost+found""".split()  # noqa: SIM905
) | {"system volume information"}


class Folder(NamedTuple):
    real: str  # its path, with links resolved
    names: frozenset[str]
    has_images: bool


def path_id(path: str | os.PathLike[str]) -> str:
    """The path as valid Unicode: a byte that isn't UTF-8 is written as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def is_hidden_path(path: str) -> bool:
    """For an archive's member, or an object's key."""
    return any(is_hidden(part) for part in path.split("/") if part not in (".", ".."))


def find_images(path: str | os.PathLike[str], on_skip: OnSkip = lambda path: None) -> Iterator[str]:
    """Anything that can't be listed, a file included, is yielded as it is: reading it gives the result or error."""
    for found, folder in walk(os.fspath(path), on_skip=on_skip):
        if not folder or has_image_suffix(found):
            yield found
        else:
            on_skip(found)


def walk(
    top: str, prune: Callable[[str], bool] = lambda path: False, on_skip: OnSkip = lambda path: None
) -> Iterator[tuple[str, Folder | None]]:
    """Lazily give each file with its folder, in name order, without hidden entries. What can't be listed has none.

    Links are followed, but each folder is entered once, and under its own name if that is below `top`.
    """
    try:
        root = os.path.join(os.path.realpath(top), "")
    except ValueError:
        root = top
    entered: set[str] = set()

    def enter(path: str, real: str) -> Iterator[tuple[str, Folder | None]]:
        try:
            with os.scandir(path) as listing:
                kinds = {one.name: _kind(one) for one in listing if not is_hidden(one.name)}
        except (OSError, ValueError):
            yield path, None
            return
        folder = Folder(real, frozenset(kinds), any(map(has_image_suffix, kinds)))
        for name in sorted(kinds):
            inner, target = os.path.join(path, name), os.path.join(real, name)
            if kinds[name] == "file":
                yield inner, folder
            elif kinds[name] == "other":
                on_skip(inner)
            elif not prune(inner):
                if kinds[name] == "link":
                    target = os.path.join(os.path.realpath(inner), "")
                    if target.startswith(root) and not is_hidden_path(target[len(root) :]):
                        continue
                if (target := os.path.join(target, "")) not in entered:
                    entered.add(target)
                    yield from enter(inner, target)

    entered.add(root)
    return enter(top, root)


def _kind(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_dir():
            return "link" if entry.is_symlink() else "folder"
        return "file" if entry.is_file() or not os.path.exists(entry.path) else "other"
    except OSError:  # a link that loops, or leads somewhere forbidden
        return "file"
