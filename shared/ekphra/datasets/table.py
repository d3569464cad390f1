"""A table of any format, as a stream of rows, and the choice of its image column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from ekphra.datasets import columns

TOP_ROWS = 50  # the header, and enough rows to tell the columns by, are among these


class ColumnError(ValueError):
    """A table lacks a column that is needed, or it is unclear which is meant."""


class Row(NamedTuple):
    number: int  # its line or row, as an editor counts them. Parquet's count from 0.
    cells: dict[str, Any]
    damage: str = ""  # why it couldn't be read
    load: Callable[[], bytes] | None = None  # where the table holds the image itself


@dataclass(frozen=True)
class Table:
    names: list[str]
    top: list[Row]
    rest: Iterator[Row] = field(repr=False)
    has_header: bool = True
    unit: str = "line"
    schema: Any = None  # Arrow's, of the cells
    embedded: str | None = None  # the column that holds the images themselves

    @classmethod
    def of(cls, rows: Iterable[Row], names: Sequence[str] = (), **details: Any) -> "Table":
        rest = iter(rows)
        top = list(islice(rest, TOP_ROWS))
        return cls(list(dict.fromkeys(chain(names, *(row.cells for row in top)))), top, rest, **details)

    def __iter__(self) -> Iterator[Row]:
        return chain(self.top, self.rest)

    @property
    def names_images(self) -> bool:
        return any(self._mostly(columns.may_name_an_image, name) for name in self.names)

    def column(self, wanted: str) -> str:
        if not (name := columns.named(wanted, self.names)):
            raise ColumnError(f"it has no column {wanted!r}, but {columns.listed(self.names)}")
        return name

    def image_column(self, wanted: str | None = None) -> str:
        """The cells say more than the header does: a column of file names is the image's, whatever it is called."""
        if self.embedded or wanted:
            return self.embedded or self.column(wanted or "")
        for test in (columns.names_an_image, columns.may_name_an_image):
            if likely := [name for name in self.names if self._mostly(test, name)]:
                best = columns.known(columns.IMAGE, likely) or likely
                if any(len(row.cells.keys() & best) > 1 for row in self.top):
                    raise ColumnError(f"the images could be in {columns.listed(best)}: choose with --image-column")
                return best[0]
        if not (usual := self.names if len(self.names) == 1 else columns.known(columns.IMAGE, self.names)):
            raise ColumnError(f"no column names images: choose one of {columns.listed(self.names)} with --image-column")
        return usual[0]

    def _mostly(self, test: Callable[[Any], bool], name: str) -> bool:
        filled = [cell for row in self.top if (cell := row.cells.get(name)) not in (None, "")]
        return bool(filled) and 2 * sum(map(test, filled)) >= len(filled)
