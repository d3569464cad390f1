"""A store, for review."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ekphra.schema.errors import ImageError
from ekphra.schema.results import Mark, Result
from ekphra.system.files import digest
from ekphra_services.outputs.records import read_place_key
from ekphra_services.outputs.saved import Row, Saved
from ekphra_services.store.collection import one_of
from ekphra_services.store.records import COLUMNS, record_of
from ekphra_services.store.store import Store
from ekphra_services.store.writer import Writer, locked

ROW_COLUMNS = (*COLUMNS, "result", "original")


class SavedStore(Saved):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._store, self._ids = Store(folder), dict[str, str]()
        self._known = self._version = self._state()

    def rows(self) -> Iterator[Row]:
        return map(self._row, self._store.collection.rows(ROW_COLUMNS))

    def row(self, key: str) -> Row:
        return self._row(self._find(key, *ROW_COLUMNS))

    def version(self) -> str:
        with self._turn:
            if (state := self._state()) != self._known:
                self._known = self._version = state
            return self._version

    def picture(self, key: str) -> bytes:
        try:
            return super().picture(key)
        except ImageError:
            if thumbnail := self._find(key, "thumbnail")["thumbnail"]:
                return thumbnail
            raise

    def _save(self, seen: Row, caption: str, mark: Mark | None) -> None:
        with locked(self._store.folder):
            self.version()
            self._check(seen)
            Writer(self._store.collection).amend(self._ids[seen.key], caption, mark)
            self._known = self._state()

    def _state(self) -> str:
        return f"{self._store.manifest.id}-{self._store.table.version}"

    def _find(self, key: str, *columns: str) -> dict[str, Any]:
        if key not in self._ids:
            self._ids |= {digest(row["id"]): row["id"] for row in self._store.collection.rows(["id"])}
        with contextlib.suppress(StopIteration):
            return next(self._store.collection.rows(columns, one_of("id", [self._ids[key]])))
        raise KeyError(key)

    def _row(self, row: dict[str, Any]) -> Row:
        result, place = Result.from_json(row["result"]), record_of(0, row, self._store.folder).place
        self._ids[key := digest(row["id"])] = row["id"]
        return Row(key, result, read_place_key(place) if place else None, row["original"] or result.caption)
