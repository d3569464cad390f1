"""A folder of images with sidecars, for review."""

import contextlib
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ekphra.datasets.entry import Place, file_stamp
from ekphra.images.paths import find_images, path_id
from ekphra.schema.results import EDITED, Mark
from ekphra.system.files import digest
from ekphra_services.outputs.rows import read_result
from ekphra_services.outputs.saved import Row, Saved, marked
from ekphra_services.outputs.sidecar_files import read_sidecar, write_sidecar
from ekphra_services.outputs.sidecar_folder import LEDGER, SidecarFolder, SidecarRecord
from ekphra_services.outputs.sidecars import TEXT, find_sidecar


class SavedSidecars(Saved):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root, self._images = root, dict[str, str]()
        self._folders = lru_cache(maxsize=64)(SidecarFolder)
        self._ledgers: dict[Path, str] = {}  # each folder's stamp, as this object has read or left it
        self._changes = 0

    def rows(self) -> Iterator[Row]:
        with self._turn:
            self._folders.cache_clear()
            self._images = {digest(Place.of_file(path)): path for path in find_images(self._root)}
            return iter([row for key in self._images if (row := self._row(key))])

    def row(self, key: str) -> Row:
        with self._turn:
            if not self._images:
                self.rows()
            if not (row := self._row(key)):
                raise KeyError(key)
            return row

    def version(self) -> str:
        with self._turn:
            for folder in list(self._ledgers):
                self._notice(folder)
            return str(self._changes)

    def _save(self, seen: Row, caption: str, mark: Mark | None) -> None:
        self._check(seen)
        folder, path, record = self._find(seen.key)
        if caption != seen.result.caption:
            write_sidecar(path, caption)
        folder.note(replace(record, mark=mark))
        self._ledgers[folder.path] = file_stamp(str(folder.path / LEDGER))

    def _notice(self, folder: Path) -> None:
        stamp = file_stamp(str(folder / LEDGER))
        if self._ledgers.setdefault(folder, stamp) != stamp:
            self._ledgers[folder], self._changes = stamp, self._changes + 1
            self._folders.cache_clear()

    def _find(self, key: str) -> tuple[SidecarFolder, Path, SidecarRecord]:
        image = Path(Place.of_file(self._images[key]).origin)
        self._notice(image.parent)
        folder = self._folders(image.parent)
        found = [find_sidecar(folder, image.name, suffix) for suffix in dict.fromkeys([*folder.suffixes, TEXT])]
        return folder, *next((pair for pair in found if os.path.lexists(pair[0])), found[0])

    def _row(self, key: str) -> Row | None:
        _, path, record = self._find(key)
        with contextlib.suppress(OSError, ValueError):  # a sidecar that can't be read has nothing to review
            if text := read_sidecar(path):
                result = read_result(record.result | {"id": path_id(self._images[key]), "caption": text})
                mark = record.mark or (EDITED if record.text not in (None, text) else None)
                return Row(key, marked(result, mark), Place.of_file(self._images[key]), record.text or "")
        return None
