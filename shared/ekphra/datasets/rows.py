"""From a table's rows to entries."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from ekphra.datasets import columns
from ekphra.datasets.entry import Entry, Place, as_text, is_remote
from ekphra.datasets.files import File, Remote, required
from ekphra.datasets.table import Row, Table
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode, ImageError


def table_entries(
    file: File, table: Table, image_column: str | None, id_column: str | None, remote: Remote | None
) -> Iterator[tuple[str, Entry]]:
    """Each with the name that --exclude sees: the image's as the row gives it."""
    if not table.top:
        return
    image, key = table.image_column(image_column), id_column and table.column(id_column)
    keys = tuple(filter(None, [image, key]))
    for row in table:
        name, own_id = text_of(cell_of(row, image, not image_column)), text_of(cell_of(row, key)) if key else ""
        if row.damage or not (name or row.load):
            where = f"{table.unit} {row.number}"
            code = ErrorCode.INVALID_REQUEST if row.damage else ErrorCode.EMPTY
            entry = file.failure(
                where, f"{where} is damaged: {row.damage}" if row.damage else f"{where} has no image", code
            )
        elif row.load:
            load = partial(_held_or_named, row.load, name, file, remote) if name else row.load
            part = str(row.number)
            entry = Entry(
                file.id_of(f"{part}/{name}" if name else part), Place(file.origin, part, image), file.stamp, load
            )
        else:
            entry = named_entry(name, file, remote)
            entry = replace(entry, id=path_id(name), place=entry.place._replace(row=own_id))
        if table.embedded:
            row.cells.pop(image, None)
        yield name, replace(entry, id=own_id or entry.id, columns=row.cells, schema=table.schema, keys=keys)


def uri_entry(uri: str, remote: Remote | None, stamp: str = "") -> Entry:
    return Entry(path_id(uri), Place(uri), stamp, partial(_fetch, remote, uri))


def _locate(name: str, table: File) -> str:
    """The URI or path that a cell means. A relative path starts from the table, or else from the current folder."""
    if is_remote(name):
        return name
    if table.remote:
        return table.beside(name)
    if name.lower().startswith("file://"):
        name = unquote(urlsplit(name).path)
    name = os.path.expanduser(name) if "\0" not in name else ascii(name)
    spellings = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    for spelling in (name, *spellings):
        for path in (table.beside(spelling), spelling):
            if os.path.lexists(path):
                return path
    return table.beside(name)


def cell_of(row: Row, column: str, or_usual: bool = False) -> Any:
    """JSON records needn't all spell a key alike."""
    if column in row.cells:
        return row.cells[column]
    others = [columns.named(column, row.cells), *(columns.known(columns.IMAGE, row.cells) if or_usual else [])]
    return next((row.cells[name] for name in others if name), None)


def text_of(cell: Any) -> str:
    if isinstance(cell, dict) and "path" in cell:  # Hugging Face's, written as JSON
        cell = cell["path"]
    return "" if cell is None else as_text(cell).strip()


def named_entry(name: str, table: File, remote: Remote | None) -> Entry:
    found = _locate(name, table)
    return uri_entry(found, remote) if is_remote(found) else Entry.of_file(found)


def _fetch(remote: Remote | None, uri: str) -> bytes:
    return required(remote).fetch(uri)


def _held_or_named(load: Callable[[], bytes], name: str, table: File, remote: Remote | None) -> bytes:
    """Hugging Face's struct may have a path and no bytes."""
    try:
        return load()
    except ImageError as error:
        if error.code != ErrorCode.EMPTY:
            raise
    return named_entry(name, table, remote).load()
