"""Excel workbooks."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO

from ekphra.datasets.columns import named
from ekphra.datasets.grid import Line, as_table
from ekphra.datasets.table import Table

log = logging.getLogger(__name__)


def read_workbook(stream: BinaryIO, name: str, wanted: Sequence[str]) -> Table:
    """The first visible sheet that names images. Formulas give the values that were saved with them."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which aren't needed
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    tables = {sheet.title: _read_sheet(sheet, wanted) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    first, *others = [title for title, table in tables.items() if _fits(table, wanted)] or list(tables)[:1]
    if others:
        log.warning("%s: only the sheet %s is read, and not %s", name, first, ", ".join(others))
    return tables[first]


def _read_sheet(sheet: Any, wanted: Sequence[str]) -> Table:
    sheet.reset_dimensions()  # some programs write wrong ones
    lines = (Line(number, list(cells)) for number, cells in enumerate(sheet.iter_rows(values_only=True), 1))
    return as_table(lines, wanted, "row", None)


def _fits(table: Table, wanted: Sequence[str]) -> bool:
    return all(named(name, table.names) for name in wanted) if wanted else table.names_images
