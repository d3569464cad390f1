"""Finds the file that a caption names, though people write its name loosely."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ekphra.images.paths import find_images


def _parts(name: str) -> list[str]:
    return [part for part in unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/") if part]


class Finder:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def find(self, name: str) -> Path:
        """The name may differ in case, lack the suffix, or have more or fewer folders. An absent file keeps it."""
        plain = Path(self._folder or "", name)
        if not self._folder or os.path.isfile(plain) or not (wanted := _parts(name)):  # noqa: PTH113  (takes any name)
            return plain
        near = [
            (folders, path)
            for folders, path in self._by_name.get(wanted[-1], ())
            if all(own == other for own, other in zip(reversed(folders), reversed(wanted[:-1]), strict=False))
        ]
        # An image in the very folder that is named beats those in others.
        best = [path for folders, path in near if folders[self._depth :] == wanted[:-1]] or [path for _, path in near]
        if len(best) > 1:
            raise ValueError(f"{name} could be {best[0]} or {best[1]}: give its whole path under {self._folder}")
        return best[0] if best else plain

    @cached_property
    def _depth(self) -> int:
        return len(_parts(self._folder.resolve().name)) if self._folder else 0

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[list[str], Path]]]:
        """Each image's folders, from the top one's own name down."""
        assert self._folder
        top, index = self._folder.resolve().name, defaultdict(list)
        for found in find_images(self._folder):
            *folders, name = _parts(f"{top}/{os.path.relpath(found, self._folder)}")
            for key in {name, name.rpartition(".")[0]}:
                index[key].append((folders, Path(found)))
        return index
