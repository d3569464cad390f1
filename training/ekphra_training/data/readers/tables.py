"""Captions in rows: CSV and TSV as spreadsheets save them, and Flickr's token files."""

import csv
import io
import re
from pathlib import Path

from ekphra.images.paths import has_image_suffix
from ekphra_training.data.example import Example, left_out
from ekphra_training.data.readers.columns import choose_columns

SEPARATORS = "\t,;|"
TOP_ROWS = 30  # a header or the first image is among these
TOKEN = re.compile(r"([^\t]+?)#\d+(?:[\t ]+([^\t]*))?")

Rows = list[tuple[int, list[str]]]  # with their line numbers


def read_table(text: str) -> list[Example]:
    lines = [line for line in text.splitlines() if line.strip()]
    tokens = [TOKEN.fullmatch(line.rstrip()) for line in lines]
    if 2 * sum(bool(token and has_image_suffix(token[1])) for token in tokens) > len(lines):
        left_out("lines that name no image", [line for line, token in zip(lines, tokens, strict=True) if not token])
        return [Example(token[1], Path(token[1]), (token[2] or "",)) for token in tokens if token]

    tops = {separator: _rows("\n".join(lines[:TOP_ROWS]), separator, strict=False) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda one: (_header(tops[one]) is not None, len(_naming(tops[one]))))
    rows = _rows(text, separator, strict=True)
    if (start := _header(rows[:TOP_ROWS])) is not None:
        header, rows = rows[start][1], rows[start + 1 :]
        image, captions = choose_columns(header) or (0, [])
        rows, width = [row for row in rows if row[1] != header], len(header)
    elif naming := _naming(rows):
        rows, width = rows[rows.index(naming[0]) :], min(len(cells) for _, cells in naming)
        image = next(column for column, cell in enumerate(rows[0][1]) if has_image_suffix(_name(cell)))
        worded = (any(re.search(r"[^\W\d_]", cells[column]) for _, cells in naming) for column in range(width))
        captions = [column for column, words in enumerate(worded) if words and column != image]
    else:
        captions = []
    if not (start is not None or len(captions) == 1):
        raise ValueError("it needs a header row that names the columns image and caption")
    # A column of file names is the image's, even beside one whose header is more telling.
    named = [column for column in range(width) if 2 * len(_naming(rows[:TOP_ROWS], column)) > len(rows[:TOP_ROWS])]
    image = named[0] if len(named) == 1 and named[0] not in captions else image

    examples, nameless = [], []
    for line, cells in rows:
        if len(cells) > width and captions != [width - 1]:
            raise ValueError(f"line {line} has more cells than its header: put a caption with a {separator} in quotes")
        cells = [*cells[: width - 1], f"{separator} ".join(cells[width - 1 :]), *[""] * width]
        if name := _name(cells[image]):
            texts = tuple(filter(None, (cells[column].strip() for column in captions)))
            examples.append(Example(name, Path(name), texts))
        else:
            nameless.append(f"line {line}")
    left_out("rows that name no image", nameless)
    return examples


def _rows(text: str, separator: str, strict: bool) -> Rows:
    """Without empty rows, or the empty cells that end a row."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        if separator != "\t":
            raise ValueError(
                f"line {reader.line_num} can't be read, perhaps for a stray quote before it: {error}"
            ) from error
        rows = [(line, row.split("\t")) for line, row in enumerate(text.splitlines(), 1)]  # TSV is often unquoted
    for _, cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
    return [row for row in rows if row[1]]


def _name(cell: str) -> str:
    return re.sub(r"#\d+$", "", cell.strip())


def _header(rows: Rows) -> int | None:
    return next((index for index, (_, cells) in enumerate(rows) if choose_columns(cells)), None)


def _naming(rows: Rows, column: int | None = None) -> Rows:
    """The rows of several cells that have an image file's name."""
    part = slice(None) if column is None else slice(column, column + 1)
    return [row for row in rows if len(row[1]) > 1 and any(has_image_suffix(_name(cell)) for cell in row[1][part])]
