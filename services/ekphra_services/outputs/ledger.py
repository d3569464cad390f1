"""The hidden file beside an output that says which image each row was made from."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from ekphra.datasets.entry import Place
from ekphra.system.files import replacing
from ekphra_services.outputs.records import Record, place_key

FORMAT = 1
KEPT_FIELDS = Record._fields.index("failed")  # the others follow from the row as it is now


class Header(msgspec.Struct):
    format: int
    settings: str = ""


class Ledger:
    """JSON Lines: a header, and then records, of which the last with a number stands.

    Images under `root` are named from there, so that a folder can be moved or copied with its output.
    """

    def __init__(self, path: Path, root: Path) -> None:
        self.path, self._root = path, place_key(Place(str(root))).rstrip("/") + "/"
        self.settings, self.damaged = "", False
        self._file: BinaryIO | None = None

    def read(self) -> Iterator[Record]:
        decoder = msgspec.json.Decoder(Record)
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            for number, line in enumerate(file):
                self.damaged |= not line.endswith(b"\n")
                try:
                    if number:
                        yield _moved(decoder.decode(line), "./", self._root)
                    else:
                        self.settings = read_header(line, self.path).settings
                except (msgspec.DecodeError, UnicodeError):  # its row is then taken as one with no record
                    self.damaged = True

    def rewrite(self, settings: str, records: Iterable[Record]) -> None:
        self.close()
        with replacing(self.path) as partial, partial.open("wb") as file:
            file.write(msgspec.json.encode(Header(FORMAT, settings)) + b"\n")
            file.writelines(map(self._line, records))
        self.settings, self.damaged = settings, False

    def append(self, record: Record) -> None:
        self._file = self._file or self.path.open("ab")
        self._file.write(self._line(record))
        self._file.flush()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            file.close()

    def _line(self, record: Record) -> bytes:
        return msgspec.json.encode(_moved(record, self._root, "./")[:KEPT_FIELDS]) + b"\n"


def read_header(line: bytes, path: Path) -> Header:
    if (header := msgspec.json.decode(line, type=Header)).format > FORMAT:
        raise ValueError(f"{path} has format {header.format}, and this release reads up to {FORMAT}")
    return header


def _moved(record: Record, old: str, new: str) -> Record:
    place = record.place
    return record._replace(place=new + place[len(old) :]) if place and place.startswith(old) else record
