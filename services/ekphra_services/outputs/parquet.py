"""Parquet can't be appended to, so a run keeps JSON Lines beside it and converts them at the end."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ekphra.system.files import replacing
from ekphra.system.parallel import batches
from ekphra_services.outputs.file import ResultsFile, refusal
from ekphra_services.outputs.formats import JsonLines, Settings

ROW_GROUP = 10_000
TEXT, NUMBER = pa.string(), pa.float64()
BOX = pa.struct(dict.fromkeys(["left", "top", "width", "height"], NUMBER))
SCHEMA = pa.schema(
    {
        "id": TEXT,
        "caption": TEXT,
        "confidence": NUMBER,
        "flags": pa.list_(TEXT),
        "model": TEXT,
        "objects": pa.list_(pa.struct({"label": TEXT, "score": NUMBER, "box": BOX})),
        "attributes": pa.list_(pa.struct({"word": TEXT, "score": NUMBER})),
        "candidates": pa.list_(pa.struct({"caption": TEXT, "confidence": NUMBER})),
        "decoding": pa.struct(
            {"beam": pa.int64(), "n_best": pa.int64(), "sample": pa.bool_(), "temperature": NUMBER, "seed": pa.int64()}
            | {"words": pa.list_(TEXT), "ban": pa.list_(TEXT), "prefix": TEXT, "gender_neutral": pa.bool_()}
        ),
        "error": pa.struct({"code": TEXT, "message": TEXT}),
    }
)


@contextmanager
def parquet_file(path: Path, settings: Settings, overwrite: bool, retry_failed: bool) -> Iterator[ResultsFile]:
    journal, form = path.with_name(f"{path.name}.partial.jsonl"), JsonLines(settings)
    if path.exists() and not journal.exists() and not overwrite:
        try:
            _unpack(path, journal, form)
        except ValueError as error:
            raise refusal(path, error) from error
    opened = False
    try:
        with ResultsFile(journal, form, overwrite, retry_failed) as output:
            opened = True
            yield output
    finally:
        if opened:
            _pack(journal, path)
            journal.unlink()


def _unpack(path: Path, journal: Path, form: JsonLines) -> None:
    with pq.ParquetFile(path) as table, replacing(journal) as partial, partial.open("wb") as file:
        if table.schema_arrow.names != SCHEMA.names:
            raise ValueError("its columns aren't Ekphra's")
        for batch in table.iter_batches(ROW_GROUP):
            for row in batch.to_pylist():
                record = msgspec.json.encode(_without_nulls(row)) + b"\n"
                form.inspect(record)
                file.write(record)
    os.utime(journal, ns=(path.stat().st_mtime_ns,) * 2)  # images that changed since then are redone


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(part) for name, part in value.items() if part is not None}


def _pack(journal: Path, path: Path) -> None:
    with replacing(path) as partial, pq.ParquetWriter(partial, SCHEMA) as writer, journal.open("rb") as lines:
        for rows in batches(map(msgspec.json.decode, lines), ROW_GROUP):
            writer.write_table(pa.Table.from_pylist(rows, SCHEMA))
