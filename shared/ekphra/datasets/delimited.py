"""CSV and TSV as spreadsheets save them, and plain lists."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from ekphra.datasets import columns
from ekphra.datasets.grid import Line, as_table, filled, find_header
from ekphra.datasets.table import TOP_ROWS, Row, Table

SEPARATORS = "\t,;|"
COMMENT = re.compile(r"#(\s|$)|```")  # a table that was pasted from a chat has fences


def read_delimited(text: Iterable[str], wanted: Sequence[str] = (), may_be_list: bool = False) -> Table:
    rest = iter(text)
    head = list(islice(rest, 4 * TOP_ROWS)) or [""]
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE):  # Excel's
        return as_table(_lines(chain(["\n"], head[1:], rest), hint[1]), wanted, "line", "")
    tops = {one: list(islice(filled(_lines(head, one)), TOP_ROWS)) for one in SEPARATORS}
    separator = max(SEPARATORS, key=lambda one: (_merit(tops[one], wanted), head[0].rstrip("\r\n").endswith(one)))
    if may_be_list and not wanted and find_header(tops[separator], ()) is None and not any("\t" in one for one in head):
        return _read_list(chain(head, rest))
    return as_table(_lines(chain(head, rest), separator), wanted, "line", "")


def _read_list(text: Iterable[str]) -> Table:
    """A line is one name, commas and all. Windows copies a path in quotes."""
    names = ((number, line.strip().strip('"')) for number, line in enumerate(text, 1))
    rows = (Row(number, {"image": name}) for number, name in names if name and not COMMENT.match(name))
    return Table.of(rows, ["image"], has_header=False)


def _merit(top: Sequence[Line], wanted: Sequence[str]) -> tuple[int, ...]:
    """The right separator gives a header, and images in cells of their own on lines as long as it."""
    start = find_header(top, wanted)
    header = [] if start is None else top[start].cells
    usual = any(columns.named(name, header) for name in wanted) or columns.known(columns.IMAGE, header)
    widths = Counter(len(line.cells) for line in top if len(line.cells) > 1)
    naming = sum(len(line.cells) > 1 and any(map(columns.may_name_an_image, line.cells)) for line in top)
    return bool(usual), naming, len(header), max(widths.values(), default=0)


def _lines(text: Iterable[str], separator: str) -> Iterator[Line]:
    """A stray quote spoils its own line alone: the lines that it swallowed are read again."""
    numbered, again, taken = enumerate(text, 1), deque[tuple[int, str]](), list[tuple[int, str]]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(numbered, None):
            if taken or not COMMENT.match(line[1]):
                taken.append(line)
                yield line[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                if len(record := [line for _, line in taken]) > 1 and _are_rows(record, separator):
                    raise csv.Error("it takes in the next rows")
                yield Line(taken[0][0], cells, "", partial(_rest_from, record, separator))
                taken.clear()
            return
        except csv.Error as error:
            (number, line), *later = taken
            again.extendleft(reversed(later))
            taken.clear()
            if separator == "\t" or not line.count('"') % 2:  # it was written with no quoting
                yield Line(number, line.rstrip("\r\n").split(separator), "", partial(_rest_from, [line], separator))
            else:
                yield Line(number, [], f"it can't be read, perhaps for a stray quote: {error}")


def _are_rows(record: list[str], separator: str) -> bool:
    """Whether its first and last lines name an image in the same column."""
    first, last = record[0].split(separator), record[-1].split(separator)
    pairs = zip(first, last, strict=False)
    return min(len(first), len(last)) > 1 and any(all(map(columns.names_an_image, pair)) for pair in pairs)


def _rest_from(record: list[str], separator: str, column: int) -> str:
    cells = next(csv.reader(record, delimiter=separator))
    return separator.join(cells[column:]).rstrip(separator + " ")
