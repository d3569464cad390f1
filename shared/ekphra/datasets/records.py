"""JSON Lines, and JSON lists of records."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from ekphra.datasets.table import TOP_ROWS, Row, Table


def read_records(text: Iterable[str]) -> Table:
    """A file with a record a line is streamed. Any other is read whole."""
    lines = iter(text)
    head = list(islice(lines, TOP_ROWS))
    whole = [line for line in head if line.startswith(("{", '"')) and not _line(0, line).damage]
    if 2 * len(whole) < sum(bool(line.strip()) for line in head):
        values = list(json_values("".join(chain(head, lines))))
        return as_records(values[0] if len(values) == 1 and isinstance(values[0], list) else values)
    numbered = enumerate(chain(head, lines), 1)
    return Table.of(_line(number, line) for number, line in numbered if line.strip() and line[0] not in "#/")


def as_records(values: Iterable[Any]) -> Table:
    return Table.of((_row(number, value) for number, value in enumerate(values, 1)), unit="record")


def json_values(text: str) -> Iterator[Any]:
    """Documents that follow each other, however they are laid out."""
    decoder, place = json.JSONDecoder(), 0
    while (place := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
        value, place = decoder.raw_decode(text, place)
        yield value


def _line(number: int, line: str) -> Row:
    try:
        try:
            return _row(number, msgspec.json.decode(line))
        except msgspec.DecodeError:  # Python and pandas write NaN, and joined files have a byte-order mark within
            value = json.loads(line.lstrip("\ufeff"), parse_constant=lambda _: None)
            return _row(number, msgspec.json.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
    except (ValueError, RecursionError) as error:
        return Row(number, {}, f"it isn't JSON: {getattr(error, 'msg', error)}")


def _row(number: int, value: Any) -> Row:
    if isinstance(value, str):
        return Row(number, {"image": value})
    return Row(number, value) if isinstance(value, dict) else Row(number, {}, "it isn't a record with keys")
