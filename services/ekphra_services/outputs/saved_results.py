"""A finished output, for review."""

from collections.abc import Iterator
from pathlib import Path

from ekphra.datasets.entry import file_stamp
from ekphra.schema.results import EDITED, Mark
from ekphra.system.files import digest
from ekphra_services.outputs.records import Record, read_place_key
from ekphra_services.outputs.results import Results
from ekphra_services.outputs.saved import Row, Saved, marked


class SavedResults(Saved):
    def __init__(self, path: Path, form: str) -> None:
        super().__init__()
        self._results, self._numbers = Results(path, form), dict[str, int]()
        self._known, self._version = "", ""  # the files as this object has read or left them, and as it last read them
        self._refresh()

    def rows(self) -> Iterator[Row]:
        with self._turn:
            self._refresh()
            return iter([self._row(key, self._results.records[number]) for key, number in self._numbers.items()])

    def row(self, key: str) -> Row:
        with self._turn:
            self._refresh()
            return self._row(key, self._results.records[self._numbers[key]])

    def version(self) -> str:
        with self._turn:
            return self._version if (state := self._state()) == self._known else state

    def _save(self, seen: Row, caption: str, mark: Mark | None) -> None:
        with self._results.locked():
            self._check(seen)
            self._results.prepare()
            self._results.table.amend(self._numbers[seen.key], caption, mark)
            self._known = self._state()

    def _state(self) -> str:
        return digest(list(map(file_stamp, self._results.table.files())))

    def _refresh(self) -> None:
        if (state := self._state()) == self._known:
            return
        try:
            self._results.load()
        except ValueError as error:
            raise ValueError(f"{self._results.path} can't be read as an output: {error}") from error
        self._numbers = {digest(one.place or (one.name, one.number)): one.number for one in self._results.standing()}
        self._known = self._version = state

    def _row(self, key: str, record: Record) -> Row:
        result = self._results.table.result(record.number)
        if record.caption is not None and result.caption != record.caption:
            result = marked(result, result.mark or EDITED)
        return Row(key, result, read_place_key(record.place) if record.place else None, record.caption or "")
