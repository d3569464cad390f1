"""Parquet can't be appended to, so a run writes it in parts. For a single file they are joined at the end."""

import contextlib
import os
import shutil
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ekphra.datasets.entry import Entry, as_text
from ekphra.schema.results import Mark, Result
from ekphra.system.files import replacing
from ekphra.system.parallel import batches
from ekphra_services.outputs.arrow import OWN, SCHEMA, as_table, common_schema, conform
from ekphra_services.outputs.rows import (
    Originals,
    Row,
    Table,
    checksum,
    column_name,
    read_result,
    saved_meanwhile,
    with_mark,
)

PART_ROWS, PART_BYTES = 10_000, 2**26
CHUNK = 500  # rows that are held as Python objects
SAVE_SECONDS = 1  # the open part is saved again this often, so a kill loses little
JOINED = b"ekphra.joined"  # the last part that a file has taken in, should a kill leave the parts behind

Change = Callable[[pa.Table, int], pa.Table]  # of a row group, given the number of its first row


class Group(NamedTuple):
    first: int
    file: Path
    index_in_file: int


class ParquetTable(Table):
    def __init__(self, path: Path, in_parts: bool) -> None:
        self._path, self._in_parts = path, in_parts
        self._folder = path if in_parts else path.with_name(f"{path.name}.parts")
        self._journal = path.with_name(f"{path.name}.partial.jsonl")  # what a killed run of release 0.1 left
        self._groups: list[Group] = []
        self._modified: dict[Path, int] = {}  # when each scanned file was
        self._read: tuple[Group | None, pa.Table] = None, None
        self._chunk: tuple[int, list[dict[str, Any]]] = 0, []
        self._waiting: list[tuple[dict[str, Any], Entry]] = []
        self._part: Path | None = None
        self._part_rows, self._saved = SCHEMA.empty_table(), 0.0

    def scan(self, originals: Originals) -> Iterator[Row]:
        if self._journal.exists():
            self._take_journal()
        count = 0
        for path in self._files():
            self._modified[path] = path.stat().st_mtime_ns
            with _open(path) as file:
                if not {"id", "caption", "flags", "model", "confidence"} <= set(names := file.schema_arrow.names):
                    raise ValueError(f"the columns of {path.name} aren't Ekphra's")
                theirs = [name for name in names if name not in OWN]
                for index in range(file.num_row_groups):
                    self._groups.append(Group(count, path, index))
                    group = file.read_row_group(index, ["id", "caption", "flags", "confidence", *theirs])
                    count += len(group)
                    for batch in group.to_batches(CHUNK):
                        yield from (
                            _row(one, [name for name in theirs if one[name] is not None]) for one in batch.to_pylist()
                        )

    def result(self, number: int) -> Result:
        fields = self._fields(number)
        metadata = {name: as_text(value) for name, value in fields.items() if name not in OWN}
        return read_result({name: fields[name] for name in OWN & fields.keys()} | {"metadata": metadata})

    def text(self, number: int) -> str:
        return as_text(self._fields(number))

    def repair(self, set_aside: Callable[[str], object]) -> None:
        for path in set(self._parts()) - set(self._files()):
            path.unlink()

    def append(self, result: Result, entry: Entry) -> Row:
        self._waiting.append((fields := result.to_dict(), entry))
        if (due := time.monotonic() - self._saved > SAVE_SECONDS) or len(self._waiting) >= CHUNK:
            self._gather()
        if due or self._is_full():
            self._save()
        return _row(fields, [column_name(name, OWN) for name, value in entry.columns.items() if value is not None])

    def amend(self, number: int, caption: str, mark: Mark | None) -> None:
        changes = {"caption": caption, "flags": with_mark(self._fields(number).get("flags", ()), mark, caption)}

        def change(group: pa.Table, first: int) -> pa.Table:
            if not 0 <= (index := number - first) < len(group):
                return group
            row = pa.Table.from_pylist([group.slice(index, 1).to_pylist()[0] | changes], group.schema)
            return pa.concat_tables([group.slice(0, index), row, group.slice(index + 1)])

        path = self._group(number).file
        first = min(group.first for group in self._groups if group.file == path)
        _rewrite([path], path, pq.read_schema(path), change, first)
        self._read, self._chunk = (None, None), (0, [])

    def close(self, dropped: Iterable[int] = ()) -> None:
        self._gather()
        self._save()
        if changed := [path for path, then in self._modified.items() if path.stat().st_mtime_ns != then]:
            raise saved_meanwhile(changed[0])
        numbers = iter(dropped)
        upcoming = next(numbers, None)

        def drop(group: pa.Table, first: int) -> pa.Table:
            nonlocal upcoming
            kept = [True] * len(group)
            while upcoming is not None and upcoming < first + len(group):
                kept[upcoming - first], upcoming = False, next(numbers, None)
            return group if all(kept) else group.filter(kept)

        files, first = self._files(), 0
        schema = common_schema([pq.read_schema(path) for path in files])
        if self._in_parts:
            for path in files:
                end = first + pq.read_metadata(path).num_rows
                if (upcoming is not None and upcoming < end) or not pq.read_schema(path).equals(schema):
                    _rewrite([path], path, schema, drop, first)
                first = end
        elif upcoming is not None or set(files) - {self._path}:
            _rewrite(files, self._path, schema.with_metadata({JOINED: files[-1].name}), drop)
        if not self._in_parts:
            self._remove_parts()

    def clear(self) -> None:
        self._remove_parts()
        self._journal.unlink(missing_ok=True)
        if not self._in_parts:
            self._path.unlink(missing_ok=True)

    def files(self) -> list[str]:
        whole = [] if self._in_parts else [self._path, self._journal]
        return [str(path) for path in (*whole, *self._parts()) if path.exists()]

    def _parts(self) -> list[Path]:
        return sorted(self._folder.glob("part-*.parquet"))

    def _files(self) -> list[Path]:
        parts = self._parts()
        if self._in_parts or not self._path.exists():
            return parts
        with _open(self._path) as file:
            joined = self._folder / (file.schema_arrow.metadata or {}).get(JOINED, b"").decode()
        return [self._path, *(parts[parts.index(joined) + 1 :] if joined in parts else parts)]

    def _remove_parts(self) -> None:
        for path in self._parts():  # in order, so that the one which the joined file names goes last
            path.unlink()
        if not self._in_parts:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _gather(self) -> None:
        if self._waiting:
            tables = self._part_rows, as_table(*zip(*self._waiting, strict=True))
            schema = common_schema([table.schema for table in tables])
            self._part_rows, self._waiting = pa.concat_tables(conform(table, schema) for table in tables), []

    def _is_full(self) -> bool:
        return not self._waiting and (len(self._part_rows) >= PART_ROWS or self._part_rows.nbytes >= PART_BYTES)

    def _save(self) -> None:
        if not len(self._part_rows):
            return
        if not self._part:
            self._folder.mkdir(exist_ok=True)
            number = int(parts[-1].stem.split("-")[1]) + 1 if (parts := self._parts()) else 0
            self._part = self._folder / f"part-{number:06}-{uuid.uuid4().hex[:8]}.parquet"
        self._part_rows = self._part_rows.combine_chunks()
        with replacing(self._part) as partial:
            pq.write_table(self._part_rows, partial)
        if self._is_full():
            self._part, self._part_rows = None, self._part_rows.schema.empty_table()
        self._saved = time.monotonic()

    def _group(self, number: int) -> Group:
        return self._groups[bisect_right(self._groups, number, key=lambda group: group.first) - 1]

    def _fields(self, number: int) -> dict[str, Any]:
        if not 0 <= number - self._chunk[0] < len(self._chunk[1]):
            if (group := self._group(number)) != self._read[0]:
                with _open(group.file) as file:
                    self._read = group, file.read_row_group(group.index_in_file)
            self._chunk = number, self._read[1].slice(number - group.first, CHUNK // 10).to_pylist()
        return _without_nulls(self._chunk[1][number - self._chunk[0]])

    def _take_journal(self) -> None:
        """It has all the rows, including those of the file."""
        modified = self._journal.stat().st_mtime_ns
        with replacing(self._path) as partial, self._journal.open("rb") as lines:
            with pq.ParquetWriter(partial, SCHEMA) as writer:
                for rows in batches((line for line in lines if line.endswith(b"\n")), PART_ROWS):
                    writer.write_table(pa.Table.from_pylist(list(map(msgspec.json.decode, rows)), SCHEMA))
            os.utime(partial, ns=(modified, modified))
        self._journal.unlink()


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path.name} isn't Parquet") from error


def _rewrite(sources: Sequence[Path], target: Path, schema: pa.Schema, change: Change, first: int = 0) -> None:
    with replacing(target) as partial:
        with pq.ParquetWriter(partial, schema) as writer:
            for path in sources:
                with _open(path) as file:
                    for index in range(file.num_row_groups):
                        group = conform(file.read_row_group(index), schema)
                        if len(changed := change(group, first)):
                            writer.write_table(changed, len(changed))
                        first += len(group)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        with partial.open("rb+") as written:
            os.fsync(written.fileno())


def _row(fields: dict[str, Any], filled: list[str]) -> Row:
    """`filled` are the other columns that hold something. Their values would change with their common type."""
    evidence, notes = checksum(fields.get("confidence")), checksum(sorted(filled))
    return Row(str(fields["id"]), fields.get("caption") or "", fields.get("flags") or (), evidence, notes)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(part) for name, part in value.items() if part is not None}
