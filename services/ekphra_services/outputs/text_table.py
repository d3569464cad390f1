"""An output in one of the text formats. A run appends to it, in the encoding and line ends that it was saved with."""

import codecs
import logging
import os
import shutil
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ekphra.datasets.entry import Entry
from ekphra.schema.results import Mark, Result
from ekphra.system.files import replacing
from ekphra_services.outputs.formats import Csv, Format, noting
from ekphra_services.outputs.rows import Originals, Row, Table, saved_meanwhile

LONGEST_LINE = 2**26
BOM, LINE_ENDS = "\ufeff", "\r\n"

log = logging.getLogger(__name__)


class TextTable(Table):
    def __init__(self, path: Path, form: Format) -> None:
        self._path, self._format, self._encoding = path, form, "utf-8"
        self._starts, self._ends = array("q"), array("q")  # of the scanned rows, in bytes, without their line ends
        self._size = 0  # of what is whole
        self._header_end = 0
        self._cut, self._ended = "", True  # an unfinished last record; whether what precedes it ends its line
        self._file: BinaryIO | None = None

    def scan(self, originals: Originals) -> Iterator[Row]:
        if not self._path.exists():
            return
        self._encoding = encoding_of(self._path)
        with self._path.open(encoding=self._encoding, errors="surrogateescape", newline="") as file:
            lines = iter(partial(file.readline, LONGEST_LINE), "")
            if not (first := next(lines, "")).removeprefix(BOM):
                return
            self._format.newline = first[len(first.rstrip(LINE_ENDS)) :] or self._format.newline
            self._size = self._length(BOM) * first.startswith(BOM)
            lines, header = chain([first.removeprefix(BOM)], lines), list[str]()
            if not self._format.read_header(noting(lines, header)):
                self._size = 0
                return
            self._header_end = self._size + self._length("".join(header).rstrip(LINE_ENDS))
            self._advance("".join(header))
            yield from self._rows(self._format.records(lines), 1 + len(header), originals)

    def result(self, number: int) -> Result:
        return self._format.result(self.text(number))

    def text(self, number: int) -> str:
        return self._read(self._starts[number], self._ends[number])

    def repair(self, set_aside: Callable[[str], object]) -> None:
        if self._cut:
            log.warning("The last row of %s was unfinished, so its image is captioned again", self._path)
            set_aside(self._cut)
        if self._path.exists() and self._path.stat().st_size > self._size:
            os.truncate(self._path, self._size)
        self._cut = ""

    def append(self, result: Result, entry: Entry) -> Row:
        form = self._format
        if not self._size:
            self._write(form.header(result))
        elif isinstance(form, Csv) and form.lacks_room(result):
            self._widen(form)
        record = form.encode(result)
        self._write(("" if self._ended else form.newline) + record + form.newline)
        return form.row(record) or Row(result.id, result.caption)

    def amend(self, number: int, caption: str, mark: Mark | None) -> None:
        record = self._format.amend(self.text(number), caption, mark).encode(self._encoding)
        start, end = self._starts[number], self._ends[number]
        self._splice([(start, end, record)])
        shift = start + len(record) - end
        self._size += shift
        for offsets, first in ((self._starts, number + 1), (self._ends, number)):
            offsets[first:] = array("q", (offset + shift for offset in offsets[first:]))

    def close(self, dropped: Iterable[int] = ()) -> None:
        if file := self._file:
            self._file = None
            with file:
                own, now = os.fstat(file.fileno()), self._path.stat()
            if not os.path.samestat(own, now) or own.st_size != self._size:
                raise saved_meanwhile(self._path)
        if (first := next(numbers := iter(dropped), None)) is not None:
            self._splice((self._starts[one], self._after_line(self._ends[one]), b"") for one in chain([first], numbers))

    def clear(self) -> None:
        self._path.write_bytes(b"")

    def files(self) -> list[str]:
        return [str(self._path)] if self._path.exists() else []

    def _rows(self, records: Iterator[str], line: int, originals: Originals) -> Iterator[Row]:
        for text in records:
            record = text.rstrip(LINE_ENDS)
            try:
                if record == text and self._format.is_cut(record, originals):
                    self._cut = record
                    return
                end, row = self._size + len(record.encode(self._encoding)), self._format.row(record)
            except UnicodeError:
                raise ValueError(f"line {line} isn't UTF-8: save the file as UTF-8") from None
            except ValueError as error:
                raise ValueError(f"line {line} can't be read, as {error}") from error
            if row:
                self._starts.append(self._size)
                self._ends.append(end)
                yield row
            self._advance(text)
            line += 1 + record.count("\n")

    def _advance(self, text: str) -> None:
        self._size += self._length(text)
        self._ended = text.endswith(("\n", "\r")) if text else self._ended

    def _length(self, text: str) -> int:
        return len(text.encode(self._encoding, "surrogateescape"))

    def _write(self, text: str) -> None:
        self._file = self._file or self._path.open("ab")
        self._advance(text)
        self._file.write(text.encode(self._encoding))
        self._file.flush()

    def _read(self, start: int, end: int) -> str:
        with self._path.open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(end - start).decode(self._encoding, "replace")

    def _after_line(self, offset: int) -> int:
        following = self._read(offset, offset + self._length(LINE_ENDS))
        return offset + self._length(LINE_ENDS if following == LINE_ENDS else following[:1])

    def _splice(self, changes: Iterable[tuple[int, int, bytes]]) -> None:
        """Replace these ranges, which come in order, in one step."""
        if self._path.stat().st_size != self._size:
            raise saved_meanwhile(self._path)
        with replacing(self._path) as new, self._path.open("rb") as source, new.open("wb") as target:
            shutil.copymode(self._path, new)
            for start, end, replacement in changes:
                while block := source.read(min(start - source.tell(), 2**20)):
                    target.write(block)
                target.write(replacement)
                source.seek(end)
            shutil.copyfileobj(source, target, 2**20)
            target.flush()
            os.fsync(target.fileno())

    def _widen(self, form: Csv) -> None:
        """Give every row a cell for the metadata, when an input with columns follows one without."""
        self.close()
        self._rescan()
        header = form.widening(self._read(0, self._header_end).splitlines()[-1]) + form.METADATA
        rows = ((end, form.widening(self.text(number))) for number, end in enumerate(self._ends))
        self._splice((end, end, text.encode(self._encoding)) for end, text in chain([(self._header_end, header)], rows))
        self._rescan()

    def _rescan(self) -> None:
        del self._starts[:], self._ends[:]
        for _ in self.scan(lambda name: None):
            pass


def encoding_of(path: Path) -> str:
    """UTF-8, unless a byte order mark says UTF-16, as PowerShell and Notepad may save a file."""
    with path.open("rb") as file:
        return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(file.read(2), "utf-8")
