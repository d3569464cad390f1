"""Which kind of data set a file is, and opening a table of any kind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from ekphra.datasets.delimited import read_delimited
from ekphra.datasets.entry import is_remote
from ekphra.datasets.files import File
from ekphra.datasets.records import read_records
from ekphra.datasets.sheets import read_workbook
from ekphra.datasets.table import Table
from ekphra.datasets.text import open_text

Kind = Literal["tar", "zip", "parquet", "workbook", "records", "delimited", "list"]

KINDS: dict[str, Kind] = {
    **dict.fromkeys([".tar", ".tar.gz", ".tgz"], "tar"),
    **dict.fromkeys([".zip"], "zip"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "workbook"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "records"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "delimited"),
    **dict.fromkeys([".txt", ".lst", ".list"], "list"),
}


def kind_of(name: str) -> Kind | None:
    name = (name.partition("?")[0] if is_remote(name) and name[0] in "hH" else name).lower()
    return "tar" if name.endswith(".tar.gz") else KINDS.get(os.path.splitext(name)[1])


@contextmanager
def open_table(file: File, image_column: str | None = None, others: Sequence[str | None] = ()) -> Iterator[Table]:
    """The columns that the user named help to find the header. A file of no known kind is taken for CSV."""
    kind, wanted = kind_of(file.name), [name for name in (image_column, *others) if name]
    if kind == "parquet":
        from ekphra.datasets.parquet import read_parquet

        yield read_parquet(file, image_column)
        return
    with file.open() as stream:
        if kind == "workbook":
            yield read_workbook(stream, file.name, wanted)
        elif kind == "records":
            yield read_records(open_text(stream))
        else:
            yield read_delimited(open_text(stream), wanted, may_be_list=kind == "list")
