"""How a result is written as text, and how it is read again after a person may have edited and saved it."""

import contextlib
import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from ekphra.schema.results import JSON, Mark, Result
from ekphra_services.outputs.rows import (
    Originals,
    Row,
    captions,
    checksum,
    column_name,
    printable,
    read_result,
    with_mark,
)
from ekphra_services.outputs.settings import Settings

FOREIGN = "it wasn't written by Ekphra in this format"
EVIDENCE = ("objects", "attributes", "error", "error_code", "error_message")
RECOGNISED = ("id", "caption", "flags", "confidence", *EVIDENCE)  # a spreadsheet respells the confidence


class Format(ABC):
    """A record is a row's text, without its line end. One instance serves one file."""

    newline = "\n"

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings

    def header(self, first: Result) -> str:
        """For a new file."""
        return ""

    def read_header(self, lines: Iterator[str]) -> bool:
        """Take the header's lines. Return False if the file ends within it."""
        return True

    def records(self, lines: Iterator[str]) -> Iterator[str]:
        """Each with its line end."""
        return lines

    @abstractmethod
    def encode(self, result: Result) -> str: ...

    @abstractmethod
    def row(self, record: str) -> Row | None:
        """None for a blank line. Raises `ValueError` if it is malformed."""

    @abstractmethod
    def result(self, record: str) -> Result: ...

    @abstractmethod
    def amend(self, record: str, caption: str, mark: Mark | None) -> str: ...

    @abstractmethod
    def is_cut(self, record: str, originals: Originals) -> bool:
        """Whether a last record with no line end was cut off while it was written, and not saved so by an editor."""


class JsonLines(Format):
    def encode(self, result: Result) -> str:
        return result.to_json()

    def row(self, record: str) -> Row | None:
        return _row(self._fields(record)) if record.strip() else None

    def result(self, record: str) -> Result:
        return read_result(self._fields(record))

    def amend(self, record: str, caption: str, mark: Mark | None) -> str:
        fields = self._fields(record)
        fields |= {"caption": caption, "flags": with_mark(fields.get("flags") or (), mark, caption)}
        if fields.pop("data", None) is not None and JSON in fields["flags"]:
            fields["data"] = msgspec.json.decode(caption)
        return msgspec.json.encode(fields).decode()

    def is_cut(self, record: str, originals: Originals) -> bool:
        with contextlib.suppress(ValueError):
            self.row(record)
            return False
        start = re.sub(r'^\{"id":"(\\.?|[^"\\])*', '{"id":"', record)
        return any(own.startswith(start[: len(own)]) for own in ('{"id":"","caption":"', '{"id":"","error":{'))

    def _fields(self, record: str) -> dict[str, Any]:
        try:
            fields = msgspec.json.decode(record, type=dict)
        except msgspec.DecodeError as error:
            raise ValueError(f"it isn't a result ({error})") from error
        if not ("id" in fields and isinstance(fields.get("caption") or "", str)):
            raise ValueError("it isn't a result, with an id and a caption")
        return fields


class Text(Format):
    """The id, a tab and the caption. Further captions and flags follow after more tabs."""

    TITLE, ERROR = "# Captions by Ekphra, ", "error: "

    def header(self, first: Result) -> str:
        return f"{self.TITLE}{printable(str(self.settings))}{self.newline}"

    def read_header(self, lines: Iterator[str]) -> bool:
        line = next(lines, "")
        if self.header(Result("")).startswith(line) and not line.endswith(("\n", "\r")):
            return False
        if not line.startswith(self.TITLE):
            raise ValueError(FOREIGN)
        if self.settings and line.rstrip() != self.header(Result("")).rstrip():
            self.settings.check_stated(line.removeprefix(self.TITLE).rstrip())
        return True

    def encode(self, result: Result) -> str:
        texts = [self.ERROR + result.error.message] if result.error else captions(result)
        return self._join(result.id, texts, list(result.flags))

    def row(self, record: str) -> Row | None:
        name, texts, flags = self._split(record)
        if not (name and texts):
            return None
        return Row(name, "" if texts[0].startswith(self.ERROR) else texts[0], flags, notes=checksum(texts[1:]))

    def result(self, record: str) -> Result:
        name, texts, flags = self._split(record)
        if texts[0].startswith(self.ERROR):
            return read_result({"id": name, "error": {"code": "internal", "message": texts[0][len(self.ERROR) :]}})
        candidates = [{"caption": text, "confidence": 0} for text in texts] if texts[1:] else []
        return read_result({"id": name, "caption": texts[0], "flags": flags, "candidates": candidates})

    def amend(self, record: str, caption: str, mark: Mark | None) -> str:
        name, texts, flags = self._split(record)
        return self._join(name, [caption, *texts[1:]], with_mark(flags, mark, caption))

    def is_cut(self, record: str, originals: Originals) -> bool:
        if not (row := self.row(record)) or row.failed or re.search(r"\t(\[\w*)?$", record):
            return True
        if (original := originals(row.id)) is None:
            return not record.endswith(tuple(".!?]"))
        return row.caption != original and (original or self.ERROR).startswith(row.caption)

    def _split(self, record: str) -> tuple[str, list[str], list[str]]:
        name, *cells = record.split("\t")
        flags = [cell for cell in cells[1:] if re.fullmatch(r"\[\w+\]", cell.strip())]
        texts = cells[:1] + [cell for cell in cells[1:] if cell not in flags]
        return name, [text.strip() for text in texts], [flag.strip("[] ") for flag in flags]

    def _join(self, name: str, texts: list[str], flags: list[str]) -> str:
        return "\t".join(map(printable, [name, *texts, *(f"[{flag}]" for flag in flags)]))


class Csv(Format):
    """It goes on in the file's own separator and order of columns, and leaves alone those that a person added."""

    COLUMNS = (
        *("id", "caption", "confidence", "flags", "model", "objects", "attributes", "candidates", "decoding"),
        *("error_code", "error_message"),
    )
    METADATA = "metadata"  # as JSON, the input's columns that the header lacks
    OWN = (*COLUMNS, METADATA)
    TITLE_LINES = 10  # that may come before the header
    newline = "\r\n"

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(settings)
        self._columns, self._separator = list(self.COLUMNS), ","
        csv.field_size_limit(2**30)

    def header(self, first: Result) -> str:
        theirs = [column_name(name, self.OWN) for name in first.metadata]
        self._columns = [*self.COLUMNS, *theirs, *[self.METADATA] * bool(theirs)]
        return self._join(list(map(_escape, self._columns))) + self.newline

    def read_header(self, lines: Iterator[str]) -> bool:
        own = ",".join(self.COLUMNS)
        for line in islice(lines, self.TITLE_LINES):
            if own.startswith(line[: len(own)]) and not line.endswith(("\n", "\r")):
                return False
            for self._separator in ",;\t|":
                names = [_unescape(name).strip() for name in self._cells(line)[0]]
                self._columns = [name.lower() if name.lower() in self.OWN else name for name in names]
                if {"id", "caption", "model"} <= set(self._columns):
                    return True
        raise ValueError(f"{FOREIGN}, or has lost its header or the column id, caption or model")

    def records(self, lines: Iterator[str]) -> Iterator[str]:
        taken: list[str] = []
        for _ in csv.reader(noting(lines, taken), delimiter=self._separator):
            yield "".join(taken)
            taken.clear()

    def lacks_room(self, result: Result) -> bool:
        return self.METADATA not in self._columns and bool(self._surplus(result))

    def widening(self, record: str) -> str:
        """What to add to a record to open one more cell than the header has."""
        return self._separator * (len(self._columns) + 1 - len(self._cells(record)[0]))

    def encode(self, result: Result) -> str:
        fields: dict[str, Any] = result.to_dict() | {"flags": " ".join(result.flags)}
        fields |= {f"error_{name}": value for name, value in fields.pop("error", {}).items()}
        fields |= {column_name(name, self.OWN): value for name, value in result.metadata.items()}
        fields[self.METADATA] = self._surplus(result) or ""
        values = (fields.get(column, "") for column in self._columns)
        return self._join(
            [_escape(one) if isinstance(one, str) else msgspec.json.encode(one).decode() for one in values]
        )

    def row(self, record: str) -> Row | None:
        fields = self._fields(record)
        is_result = "id" in fields and fields.keys() & {"caption", "model", "error_code"}  # and not a note or a total
        return _row(fields) if is_result else None

    def result(self, record: str) -> Result:
        cells = self._fields(record)
        fields = {name: cells.get(name) for name in ("id", "caption", "flags", "model")}
        fields["metadata"] = {name: value for name, value in cells.items() if name not in self.OWN}
        fields["confidence"] = cells.get("confidence", "").replace(",", ".").strip()
        for name in cells.keys() & {"objects", "attributes", "candidates", "decoding"}:
            with contextlib.suppress(msgspec.DecodeError):  # what a person typed there is theirs
                fields[name] = msgspec.json.decode(cells[name])
        if "error_code" in cells:
            fields["error"] = {"code": cells["error_code"], "message": cells.get("error_message", "")}
        return read_result(fields)

    def amend(self, record: str, caption: str, mark: Mark | None) -> str:
        cells = self._cells(record)[0]
        cells += [""] * (len(self._columns) - len(cells))
        cells[self._columns.index("caption")] = _escape(caption)
        if "flags" in self._columns:
            flags = self._columns.index("flags")
            cells[flags] = " ".join(with_mark(cells[flags].split(), mark, caption))
        return self._join(cells)

    def is_cut(self, record: str, originals: Originals) -> bool:
        cells, closed = self._cells(record)
        if self.newline in record and not closed:  # a stray quotation mark has taken in whole rows
            return False
        return not closed or len(cells) < len(self._columns) or not cells[self._columns.index("caption")]

    def _surplus(self, result: Result) -> dict[str, str]:
        metadata = result.metadata.items()
        return {name: value for name, value in metadata if column_name(name, self.OWN) not in self._columns}

    def _fields(self, record: str) -> dict[str, Any]:
        """The cells that aren't empty."""
        cells, closed = self._cells(record)
        pairs = zip(self._columns, cells, strict=False)
        fields: dict[str, Any] = {name: _unescape(cell) for name, cell in pairs if cell.strip()}
        shifted = len(cells) != len(self._columns) and not re.fullmatch(r"[\d.,eE %+-]*", fields.get("confidence", ""))
        if shifted or not closed or any(cells[len(self._columns) :]):
            raise ValueError(
                "its cells don't line up with the header's, or a quotation mark is never closed. "
                'A caption with a comma goes between quotation marks, with "" for each of its own'
            )
        return fields | {"flags": fields.get("flags", "").split()}

    def _cells(self, record: str) -> tuple[list[str], bool]:
        """The cells, and whether the last is complete: if it isn't, the reader goes on to the next line."""
        reader = csv.reader([record, ""], delimiter=self._separator)
        return next(reader), reader.line_num == 1

    def _join(self, cells: list[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._separator).writerow(cells)
        return text.getvalue().removesuffix("\r\n")


FORMATS: dict[str, type[Format]] = {"text": Text, "jsonl": JsonLines, "csv": Csv}


def noting(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    """Lines, each added to `taken` as it is asked for."""
    for line in lines:
        taken.append(line)
        yield line


def _row(fields: dict[str, Any]) -> Row:
    evidence = {name: fields[name] for name in EVIDENCE if fields.get(name)}
    notes = {name: value for name, value in fields.items() if name not in RECOGNISED}
    caption, flags = fields.get("caption") or "", fields.get("flags") or ()
    return Row(str(fields["id"]), caption, flags, checksum(evidence), checksum(notes))


def _escape(text: str) -> str:
    """An apostrophe stops a spreadsheet from running the text as a formula. A negative number needs none."""
    risky = text.lstrip(" ").startswith(tuple("=+-@\t\r\n'")) and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if risky else text


def _unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _escape(text[1:]) == text else text
