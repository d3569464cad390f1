"""From the cells of a CSV file or a sheet to a table: finding the header under titles and empty rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from ekphra.datasets import columns
from ekphra.datasets.table import TOP_ROWS, Row, Table


class Line(NamedTuple):
    number: int
    cells: list[Any]
    damage: str = ""
    rest_from: Callable[[int], str] | None = None  # the text from a cell to the line's end, separators and all


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    """Without empty lines, or the empty cells that end a line."""
    for line in lines:
        while line.cells and is_empty(line.cells[-1]):
            line.cells.pop()
        if line.cells or line.damage:
            yield line


def find_header(top: Sequence[Line], wanted: Sequence[str]) -> int | None:
    """The line with the columns that the user named, or else the likeliest above the first image."""
    names = [[str(cell) for cell in line.cells if not is_empty(cell)] for line in top]
    for index, own in enumerate(names):
        if wanted and all(columns.named(name, own) for name in wanted):
            return index
    first = first_image(top)
    narrow = all(len(own) < 2 for own in names[first:])

    def merit(index: int) -> tuple[bool, int]:
        usual = bool(columns.known(columns.IMAGE + columns.IMAGE_ID, names[index]))
        return usual and (narrow or len(names[index]) > 1), len(names[index])

    best = max(range(len(top) if first is None else first), key=merit, default=None)
    if best is not None and narrow and first is not None and not merit(best)[0]:
        return first - 1
    return best if best is not None and (merit(best)[0] or len(names[best]) > 1) else None


def first_image(top: Sequence[Line]) -> int | None:
    for test in (columns.names_an_image, columns.may_name_an_image):
        for index, line in enumerate(top):
            if any(map(test, line.cells)):
                return index
    return None


def as_table(lines: Iterable[Line], wanted: Sequence[str], unit: str, missing: Any) -> Table:
    """`missing` stands for the cells that a short line lacks."""
    rest = filled(lines)
    top = list(islice(rest, TOP_ROWS))
    if (start := find_header(top, wanted)) is not None:
        header, top = top[start].cells, top[start + 1 :]
    else:
        top = top[first_image(top) or 0 :]
        widths = [len(line.cells) for line in top if len(line.cells) > 1 and first_image([line]) is not None]
        header = [None] * min(widths, default=1)
    names = _unique(header)
    unnamed = [name for name, cell in zip(names, header, strict=True) if is_empty(cell) and start is not None]

    def row(line: Line) -> Row:
        cells, last = line.cells, len(names) - 1
        if len(cells) > len(names) and line.rest_from:
            if names[last] in columns.known(columns.CAPTION, names) or not last or start is None:
                cells = [*cells[:last], line.rest_from(last)]
            else:
                return Row(line.number, {}, "it has more cells than its header: put text with a separator in quotes")
        more = [f"column {number + 1}" for number in range(len(names), len(cells))]
        own = dict(zip_longest(names + more, cells, fillvalue=missing))
        for name in unnamed + more:
            if is_empty(own[name]):
                del own[name]
        return Row(line.number, own, line.damage)

    rows = (row(line) for line in chain(top, rest) if line.cells != header)
    return Table.of(rows, [name for name in names if name not in unnamed], has_header=start is not None, unit=unit)


def _unique(header: Sequence[Any]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if is_empty(cell) else " ".join(str(cell).split())
        names[f"{name} {number}" if name in names else name] = None
    return list(names)
