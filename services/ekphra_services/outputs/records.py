"""What an output remembers of each image: where it is, and what it was when it was captioned."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from ekphra.datasets.entry import Place

ESCAPED = re.compile("[#%\0\ud800-\udfff]")


class Record(NamedTuple):
    number: int  # of its row
    name: str  # the row's id
    place: str | None = None  # see `place_key`
    stamp: str = ""
    digest: str = ""
    caption: str | None = None  # as the model wrote it, if that is known
    evidence: str = ""  # these two are the row's, as it was written
    notes: str = ""
    sequence: int = 0  # the order in which rows were written, which outlasts a person's sorting them
    former: str = ""  # the evidence of the last few rows that it replaced, should an old copy be saved over the output
    failed: bool = False
    personal: bool = False  # the row holds something that a person wrote, or may


PUT = f"REPLACE INTO records VALUES ({', '.join('?' * len(Record._fields))})"


def place_key(place: Place) -> str:
    """Valid text, whatever bytes a file's name has."""
    if ESCAPED.search("".join(place)):
        place = Place(*(ESCAPED.sub(lambda found: quote(found[0], errors="surrogatepass"), part) for part in place))
    return "#".join(place).rstrip("#")


def read_place_key(key: str) -> Place:
    return Place(*(unquote(part, errors="surrogatepass") for part in key.split("#")))


def find_file(name: str, *folders: str) -> str | None:
    """The place of the file that an id names from here or from one of `folders`, for a row with none on record."""
    paths = (os.path.join(folder, name) for folder in ("", *folders))
    return next((place_key(Place.of_file(path)) for path in paths if os.path.isfile(path)), None)


def time_stamp(nanoseconds: int, strict: bool = True) -> str:
    """The stamp of an image of which all we know is that it was captioned by then."""
    return f"{'changed' if strict else 'modified'} before {nanoseconds}"


def is_time_stamp(stamp: str) -> bool:
    return stamp.startswith(("changed before ", "modified before "))


def unchanged_since(stamp: str, place: Place) -> bool:
    """For a `time_stamp`. A file that is moved or copied in keeps its modification time, but not its change time."""
    kind, _, nanoseconds = stamp.split()
    try:
        status = os.stat(place.origin)
    except (OSError, ValueError):  # it isn't on this machine, and there is no telling
        return True
    return max(status.st_mtime_ns, status.st_ctime_ns if kind == "changed" else 0) <= int(nanoseconds)


class Records:
    """They are held in a temporary file, so that memory doesn't grow with the job."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            f"""PRAGMA journal_mode = OFF;
            CREATE TABLE records (number INTEGER PRIMARY KEY, {", ".join(Record._fields[1:])});
            CREATE TABLE met (place TEXT PRIMARY KEY) WITHOUT ROWID"""
        )
        self._indexed = {"number"}
        self.put(records)

    def __iter__(self) -> Iterator[Record]:
        return self._select("ORDER BY number")

    def __bool__(self) -> bool:
        return any(True for _ in self._select("LIMIT 1"))

    def __reversed__(self) -> Iterator[Record]:
        return self._select("ORDER BY number DESC")

    def __getitem__(self, number: int) -> Record:
        return next(self._select("WHERE number = ?", number))

    def put(self, records: Iterable[Record]) -> None:
        self._database.executemany(PUT, records)

    def remove(self, number: int) -> None:
        self._database.execute("DELETE FROM records WHERE number = ?", (number,))

    def last(self, **values: str | None) -> Record | None:
        """The last to be written of the records with these values."""
        self._index(*values)
        condition = " AND ".join(f"{name} IS ?" for name in values)
        return next(
            self._select(f"WHERE {condition} ORDER BY sequence DESC, number DESC LIMIT 1", *values.values()), None
        )

    def within(self, origin: str) -> Iterator[Record]:
        """Those of an archive's members."""
        self._index("place")
        start = place_key(Place(origin))
        return self._select("WHERE place > ? AND place < ?", f"{start}#", f"{start}$")

    def failures(self) -> Iterator[Record]:
        return self._select("WHERE failed AND NOT personal")

    def superseded(self) -> Iterator[Record]:
        """Those with a later record for the same place."""
        self._index("place")
        return self._select(
            """WHERE EXISTS (SELECT 1 FROM records AS later WHERE later.place = records.place
            AND (later.sequence, later.number) > (records.sequence, records.number))"""
        )

    def next_sequence(self) -> int:
        return self._database.execute("SELECT coalesce(max(sequence) + 1, 0) FROM records").fetchone()[0]

    def meet(self, place: str) -> bool:
        """Note that this run has come to a place, and return whether that is for the first time."""
        return bool(self._database.execute("INSERT OR IGNORE INTO met VALUES (?)", (place,)).rowcount)

    def has_met(self, place: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM met WHERE place = ?", (place,)).fetchone())

    def _index(self, *columns: str) -> None:
        if (name := "_".join(columns)) not in self._indexed:
            self._database.execute(f"CREATE INDEX by_{name} ON records ({', '.join(columns)}, sequence)")
            self._indexed.add(name)

    def _select(self, clauses: str, *values: object) -> Iterator[Record]:
        return map(Record._make, self._database.execute(f"SELECT * FROM records {clauses}", values))
