"""Parquet, whose images may be in it: as bytes, or as Hugging Face's struct of `bytes` and `path`."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ekphra.datasets import columns
from ekphra.datasets.files import Cursor, File, as_image_error
from ekphra.datasets.table import ColumnError, Row, Table
from ekphra.images.limits import check_length
from ekphra.schema.errors import ErrorCode, ImageError

ROWS, IMAGES = 256, 8  # decoded at a time. A row group may be far larger than memory.
STORED_PATH = "path"


def read_parquet(file: File, image_column: str | None) -> Table:
    """Where the images are in the file, a row's cell of their column is the path that Hugging Face keeps, or None."""
    whole = _metadata(file).schema.to_arrow_schema()
    embedded = _embedded(whole, image_column)
    schema = pa.schema([field for field in whole if field.name != embedded])
    read = list(schema.names)
    if embedded and pa.types.is_struct(kind := whole.field(embedded).type) and STORED_PATH in kind.names:
        read.append(f"{embedded}.{STORED_PATH}")
    return Table.of(_rows(file, read, embedded), whole.names, unit="row", schema=schema, embedded=embedded)


def holds_images(file: File) -> bool:
    return any(_is_image(field.type) for field in _metadata(file).schema.to_arrow_schema())


def _embedded(schema: pa.Schema, wanted: str | None) -> str | None:
    found = [field.name for field in schema if _is_image(field.type)]
    if wanted:
        return name if (name := columns.named(wanted, schema.names)) in found else None
    structs = [name for name in found if pa.types.is_struct(schema.field(name).type)]
    if len(best := structs or columns.known(columns.IMAGE, found) or found) > 1:
        raise ColumnError(f"the images could be in {columns.listed(best)}: choose with --image-column")
    return next(iter(best), None)


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _rows(file: File, read: list[str], embedded: str | None) -> Iterator[Row]:
    metadata = _metadata(file)
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    for group, first in zip(range(len(counts)), accumulate(counts, initial=0), strict=False):
        row = 0
        try:
            for cells in _cells(file, group, read) if read else ({} for _ in range(counts[group])):
                if embedded:
                    cells[embedded] = (cells.get(embedded) or {}).get(STORED_PATH)
                yield Row(
                    first + row, cells, "", partial(_read_image, file, embedded, group, row) if embedded else None
                )
                row += 1
        except Exception as error:
            if (failure := as_image_error(error, "its row group")).code != ErrorCode.CORRUPT_IMAGE:
                raise
            yield from (Row(first + lost, {}, failure.message) for lost in range(row, counts[group]))


def _cells(file: File, group: int, read: list[str]) -> Iterator[dict[str, Any]]:
    for batch in _batches(file, group, read, ROWS):
        fields = [  # Python's times end at microseconds
            field.with_type(pa.timestamp("us", field.type.tz)) if pa.types.is_timestamp(field.type) else field
            for field in batch.schema
        ]
        yield from (batch if fields == list(batch.schema) else batch.cast(pa.schema(fields), safe=False)).to_pylist()


def _batches(file: File, group: int, read: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    with file.open() as stream:
        reader = pq.ParquetFile(stream, metadata=_metadata(file), buffer_size=2**20, pre_buffer=False)
        yield from reader.iter_batches(rows, [group], read, use_threads=False)


@lru_cache(maxsize=4)
def _metadata(file: File) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)


@lru_cache(maxsize=3)
def _images(file: File, column: str, group: int) -> Cursor[pa.RecordBatch]:
    return Cursor(partial(_batches, file, group, [column], IMAGES), lambda batch: batch.nbytes)


def _read_image(file: File, column: str, group: int, row: int) -> bytes:
    cell = _images(file, column, group)[row // IMAGES].column(0)[row % IMAGES]
    if cell.is_valid and isinstance(cell, pa.StructScalar):
        cell = cell["bytes"]
    if not cell.is_valid:
        raise ImageError(ErrorCode.EMPTY, "the row has no image")
    check_length((data := cell.as_buffer()).size)
    return data.to_pybytes()
