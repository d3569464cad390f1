"""A results file that is its own record of progress: a run appends, and the next one reads what is done."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from ekphra.images.paths import path_id
from ekphra.schema.results import Result
from ekphra.system.files import replacing
from ekphra_services.outputs.base import Output
from ekphra_services.outputs.formats import Format

MAX_FIRST_LINE = 2**20


def refusal(path: Path, reason: ValueError) -> ValueError:
    return ValueError(f"{path} exists and can't be resumed: {reason}. Choose another name, or use --overwrite.")


class ResultsFile(Output):
    """A redone image's record is appended, and the old one dropped at the end, so a kill loses nothing."""

    def __init__(self, path: Path, form: Format, overwrite: bool, retry_failed: bool) -> None:
        self._path, self._format, self._overwrite, self._retry_failed = path, form, overwrite, retry_failed
        self._earlier = sqlite3.connect("")  # a temporary file, so that memory doesn't grow with the job
        self._earlier.execute(
            "CREATE TABLE records (key TEXT PRIMARY KEY, number INTEGER, failed INTEGER) WITHOUT ROWID"
        )
        self._superseded: set[int] = set()
        self._written_at = 0

    def __enter__(self) -> Self:
        end = 0
        if not self._overwrite and self._path.exists():
            try:
                end = self._scan()
            except ValueError as error:
                raise refusal(self._path, error) from error
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab")
        if self._file.tell() != end:
            self._file.truncate(end)
        if not end:
            self._file.write(self._format.header)
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self._earlier.close()
        if self._superseded:
            with replacing(self._path) as partial, partial.open("wb") as file:
                shutil.copymode(self._path, partial)
                file.write(self._format.header)
                file.writelines(one for number, one in enumerate(self._records()) if number not in self._superseded)

    def wants(self, path: str) -> bool:
        if not self._latest(self._format.key(path_id(path))) or (self._retry_failed and self.failed(path)):
            return True
        try:
            return os.stat(path).st_mtime_ns > self._written_at  # noqa: PTH116
        except OSError:
            return False

    def failed(self, path: str) -> bool:
        return any(failed for _, failed in self._latest(self._format.key(path_id(path))))

    def write(self, result: Result) -> Result:
        self._file.write(self._format.encode(result))
        self._file.flush()
        self._supersede(self._format.key(result.id))
        return result

    def _latest(self, key: str) -> list[tuple[int, int]]:
        """The number of the key's earlier record and whether it failed, if it has one."""
        return self._earlier.execute("SELECT number, failed FROM records WHERE key = ?", (key,)).fetchall()

    def _supersede(self, key: str) -> None:
        self._superseded.update(number for number, _ in self._latest(key))

    def _scan(self) -> int:
        """Note what is done, and return where the last whole record ends."""
        status, header = self._path.stat(), self._format.header
        self._written_at = status.st_mtime_ns
        with self._path.open("rb") as file:
            start = file.readline(MAX_FIRST_LINE)
        if not self._format.could_begin(start):
            raise ValueError("it wasn't written by Ekphra in this format, with this model and these options")
        end = len(header) if start == header else 0
        for number, record in enumerate(self._records()):
            end += len(record)
            if record.strip():
                key, failed = self._format.inspect(record)
                self._supersede(key)
                self._earlier.execute("REPLACE INTO records VALUES (?, ?, ?)", (key, number, failed))
        return end

    def _records(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(len(self._format.header))
            yield from self._format.records(file)
