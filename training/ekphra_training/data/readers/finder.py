"""Finds the image that a caption names, though people write its name loosely."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ekphra.datasets.entry import Entry, is_remote
from ekphra.datasets.files import File
from ekphra.datasets.listing import Inputs
from ekphra.datasets.rows import named_entry
from ekphra.datasets.selection import WHOLE
from ekphra_training.data.example import Example


def _parts(name: str) -> list[str]:
    name = unquote(urlsplit(name).path) if is_remote(name) else name
    return [part for part in unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/") if part]


class Finder:
    """`images` is a folder, or any other data set. Without it, a name starts from the file that has it."""

    def __init__(self, images: str | None, inputs: Inputs) -> None:
        self.inputs, self._images = replace(inputs, exclude=(), shard=WHOLE), images
        self.folder = Path(images) if images and Path(images).is_dir() else None

    def entries(self, source: str) -> Iterator[tuple[str, Entry]]:
        return replace(self.inputs, paths=[source]).named_entries()

    def has(self, name: str) -> bool:
        return bool(self._in_folder(name) or self._near(name))

    def place(self, example: Example, name: str, file: File | None = None) -> Example:
        """The name may differ in case, lack the suffix, or have more or fewer folders. An absent file keeps it."""
        if path := self._in_folder(name):
            return replace(example, path=path)
        if len(near := self._near(name)) > 1:
            raise ValueError(
                f"{name} could be {near[0].path} or {near[1].path}: give its whole path under {self._images}"
            )
        if not near and file and (is_remote(name) or (name and not self._images)):
            near = [Example.of(named_entry(name, file, self.inputs.remote), ())]
        if not near:
            return replace(example, path=Path(self._images or "", name))
        return replace(example, path=near[0].path, load=near[0].load)

    def _in_folder(self, name: str) -> Path | None:
        return self.folder / name if self.folder and os.path.isfile(self.folder / name) else None  # noqa: PTH113

    def _near(self, name: str) -> list[Example]:
        if not (self._images and (wanted := _parts(name))):
            return []
        near = [
            (folders, one)
            for folders, one in self._by_name.get(wanted[-1], ())
            if is_remote(name)  # whose folders say nothing of where it was saved
            or all(own == other for own, other in zip(reversed(folders), reversed(wanted[:-1]), strict=False))
        ]
        # An image in the very folder that is named beats those in others.
        exact = [one for folders, one in near if folders[bool(self.folder) :] == wanted[:-1]]
        return exact or [one for _, one in near]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[list[str], Example]]]:
        """Each image's folders, from the top one's own name down."""
        top, index = [(self.folder.resolve().name or "/").casefold()] if self.folder else [], defaultdict(list)
        for found, entry in Inputs([self._images or ""], remote=self.inputs.remote).named_entries():
            *folders, name = top + (_parts(found) or [""])
            loose = self.folder and entry.place.is_file and Example(found, self.folder / found, ())
            for key in {name, name.rpartition(".")[0]}:
                index[key].append((folders, loose or Example.of(entry, ())))
        return index
