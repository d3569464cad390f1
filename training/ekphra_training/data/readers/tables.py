"""Captions in a table's rows, in a shard's samples, and in Flickr's token files."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ekphra.datasets.columns import CAPTION, IMAGE, IMAGE_ID, known, listed, named
from ekphra.datasets.entry import Entry, as_text
from ekphra.datasets.rows import cell_of, text_of
from ekphra.datasets.table import ColumnError, Table
from ekphra.images.paths import has_image_suffix
from ekphra_training.data.example import Example, left_out
from ekphra_training.data.readers.sidecars import lines

TOKEN = re.compile(r"([^\t]+?)#\d+(?:[\t ]+([^\t]*))?")

Named = list[tuple[str, Example]]  # with the image's name, as the file has it


class Columns(NamedTuple):
    """Those that the user named."""

    image: str | None = None
    id: str | None = None
    caption: str | None = None
    has_image: Callable[[str], bool] = lambda name: False  # among those that were given

    @property
    def others(self) -> list[str | None]:
        return [self.id, self.caption]

    def captions(self, names: Iterable[str]) -> list[str]:
        return list(filter(None, [named(self.caption, names)])) if self.caption else known(CAPTION, names)


def read_table(table: Table, columns: Columns) -> Named:
    if not table.top:
        return []
    image, key = _image_column(table, columns), columns.id and table.column(columns.id)
    unnamed = [] if table.has_header else _worded(table, image)
    if not (len(unnamed) == 1 or columns.captions(table.names)):
        if not table.has_header:
            raise ValueError("it needs a header row that names the columns image and caption")
        raise ColumnError(f"no column has captions: choose one of {listed(table.names)} with --caption-column")
    examples, nameless, damaged = [], [], []
    for row in table:
        cell = cell_of(row, image, or_usual=not columns.image)
        if row.damage:
            damaged.append(f"{table.unit} {row.number} ({row.damage})")
        elif name := re.sub(r"#\d+$", "", text_of(cell)):
            own_id = (key and cell_of(row, key)) or (cell if isinstance(cell, int) else name)
            texts = texts_of(name, [row.cells.get(one) for one in columns.captions(row.cells) or unnamed])
            examples.append((name, Example(own_id if isinstance(own_id, int) else text_of(own_id), Path(name), texts)))
        else:
            nameless.append(f"{table.unit} {row.number}")
    left_out("rows that can't be read", damaged)
    left_out("rows that name no image", nameless)
    return examples


def read_entries(entries: Iterable[tuple[str, Entry]], columns: Columns) -> Named:
    """Each entry's captions are among its own columns."""
    return [(name, Example.of(entry, _own_captions(name, entry.columns, columns))) for name, entry in entries]


def read_tokens(text: str) -> Named:
    """Empty if the text has another form."""
    tokens = [(line, TOKEN.fullmatch(line.rstrip())) for line in lines(text)]
    if 2 * sum(bool(token and has_image_suffix(token[1])) for _, token in tokens) <= len(tokens):
        return []
    left_out("lines that name no image", [line for line, token in tokens if not token])
    return [(token[1], Example(token[1], Path(token[1]), (token[2] or "",))) for _, token in tokens if token]


def texts_of(name: object, cells: Iterable[Any]) -> tuple[str, ...]:
    """A cell is a caption or a list of them. A sheet may have made a number of one."""
    found = [one for cell in cells for one in (cell if isinstance(cell, list) else [cell]) if one is not None]
    if any(isinstance(one, dict | list | bytes) for one in found):
        raise ValueError(f"the caption of {name} isn't text")
    return tuple(filter(None, (as_text(one).strip() for one in found)))


def _own_captions(name: str, cells: Mapping[str, Any], columns: Columns) -> tuple[str, ...]:
    """A sample's .txt is its caption by WebDataset's convention, and may be newer than its .json."""
    if "txt" in cells and columns.caption in (None, "txt") and isinstance(cells["txt"], str):
        return lines(cells["txt"])
    return texts_of(name, [cells[one] for one in columns.captions(cells)])


def _image_column(table: Table, columns: Columns) -> str:
    """Of the columns that may name the image, one that names those that were given beats one of URLs."""
    if columns.image:
        return table.column(columns.image)
    usual = [name for one in (*IMAGE, *IMAGE_ID) for name in known([one], table.names)]
    try:
        usual.insert(0, table.image_column())
    except ColumnError:
        if not usual:
            raise
    fitting = (name for name in usual if any(columns.has_image(text_of(row.cells.get(name))) for row in table.top))
    return next(fitting, usual[0])


def _worded(table: Table, image: str) -> list[str]:
    others = (name for name in table.names if name != image)
    return [name for name in others if any(re.search(r"[^\W\d_]", text_of(row.cells.get(name))) for row in table.top)]
