"""JSON Lines, and JSON lists of records."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ekphra.datasets.table import TOP_ROWS, Row, Table

COMMENTS = ("#", "//", "```")
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_decoder = json.JSONDecoder(parse_constant=lambda _: None)  # Python and pandas write NaN for an empty cell


def read_records(text: Iterable[str]) -> Table:
    """A file with a record a line is streamed. Any other is read whole."""
    lines = ("\n" if line.startswith(COMMENTS) else line for line in text)
    head = list(islice(lines, TOP_ROWS))
    filled = [line for line in head if line.strip()]
    whole = [line for line in filled if line.startswith(("{", '"')) and not _line(0, line).damage]
    if 2 * len(whole) < len(filled) or "".join(filled[:1]).lstrip().startswith("["):
        values = list(json_values("".join(chain(head, lines))))
        return as_records(values[0] if len(values) == 1 and isinstance(values[0], list) else values)
    return Table.of(_line(number, line) for number, line in enumerate(chain(head, lines), 1) if line.strip())


def as_records(values: Iterable[Any]) -> Table:
    return Table.of((_row(number, value) for number, value in enumerate(values, 1)), unit="record")


def json_values(text: str) -> Iterator[Any]:
    """Documents that follow each other, however they are laid out."""
    place = 0
    while (start := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
        value, place = _decoder.raw_decode(text, start)
        yield _valid(value) if SURROGATE.search(text, start, place) else value


def _line(number: int, line: str) -> Row:
    try:
        try:
            return _row(number, msgspec.json.decode(line))
        except msgspec.DecodeError:  # it is fast, but strict. Files that were joined have a byte-order mark within.
            return _row(number, _valid(_decoder.decode(line.lstrip("\ufeff").rstrip().removesuffix(","))))
    except (ValueError, RecursionError) as error:
        return Row(number, {}, f"it isn't JSON: {getattr(error, 'msg', error)}")


def _valid(value: Any) -> Any:
    """Without the half of an emoji that ends a text that was cut short, which no output could encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _row(number: int, value: Any) -> Row:
    if isinstance(value, str):
        return Row(number, {"image": value})
    return Row(number, value) if isinstance(value, dict) else Row(number, {}, "it isn't a record with keys")
