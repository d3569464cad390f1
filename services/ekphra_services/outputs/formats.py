"""How a result is written as a record, and how a resumed run recognises it."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from ekphra.schema.options import Decoding
from ekphra.schema.results import ESCALATION_FAILED, Result
from ekphra.vlm.escalation import Escalation


@dataclass(frozen=True)
class Settings:
    """What all the captions in one output must share."""

    model: str
    decoding: Decoding
    escalation: Escalation | None = None

    def check(self, model: str, decoding: Decoding | None) -> None:
        if model not in (self.model, self.escalation and self.escalation.vlm.id):
            raise ValueError(f"its captions are by {model}, not {self.model}")
        if (decoding or Decoding()) != self.decoding:
            raise ValueError("its captions were made with other options")


def printable(text: str) -> str:
    """Escape control characters, so that a file's name can't break a line or drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


class Format(ABC):
    header = b""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def encode(self, result: Result) -> bytes: ...

    @abstractmethod
    def inspect(self, record: bytes) -> tuple[str, bool]:
        """A record's key and whether it failed. Raises `ValueError` if this run couldn't have written it."""

    def could_begin(self, line: bytes) -> bool:
        """Whether this run could have written this first line, whole or cut off."""
        return self.header.startswith(line)

    def key(self, identifier: str) -> str:
        return identifier

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """The whole records. A last one that was cut off is left out."""
        return (line for line in lines if line.endswith(b"\n"))


class JsonLines(Format):
    def encode(self, result: Result) -> bytes:
        return result.to_json().encode() + b"\n"

    def inspect(self, record: bytes) -> tuple[str, bool]:
        try:
            result = Result.from_json(record)
        except msgspec.DecodeError as error:
            raise ValueError("a line of it isn't a result") from error
        if not result.error:
            self.settings.check(result.model or "another program", result.decoding)
        return result.id, bool(result.error) or ESCALATION_FAILED in result.flags

    def could_begin(self, line: bytes) -> bool:
        whole = line.endswith(b"\n")  # then `inspect` judges it
        start = re.sub(rb'^\{"id":"(\\.?|[^"\\])*', b'{"id":"', line)
        return whole or any(
            own.startswith(start[: len(own)]) for own in (b'{"id":"","caption":"', b'{"id":"","error":{')
        )


class Text(Format):
    """The id, a tab and the caption. Further captions and flags follow after more tabs."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        rule = f", {printable(settings.escalation.rule)}" if settings.escalation else ""
        self.header = f"# Captions by Ekphra, model {settings.model}, {settings.decoding}{rule}\n".encode()

    def encode(self, result: Result) -> bytes:
        if result.error:
            cells = [f"error: {result.error.message}"]
        else:
            cells = [*captions(result), *(f"[{flag}]" for flag in result.flags)]
        return "\t".join(map(printable, [result.id, *cells])).encode() + b"\n"

    def inspect(self, record: bytes) -> tuple[str, bool]:
        key, _, rest = record.decode().partition("\t")
        return key, rest.startswith("error: ") or rest.endswith(f"\t[{ESCALATION_FAILED}]\n")

    def key(self, identifier: str) -> str:
        return printable(identifier)


class Csv(Format):
    COLUMNS = (
        *("id", "caption", "confidence", "flags", "model", "objects", "attributes", "candidates", "decoding"),
        *("error_code", "error_message"),
    )
    header = ",".join(COLUMNS).encode() + b"\r\n"

    def encode(self, result: Result) -> bytes:
        fields: dict[str, Any] = result.to_dict() | {"flags": " ".join(result.flags)}
        fields |= {f"error_{name}": value for name, value in fields.get("error", {}).items()}
        values = (fields.get(column, "") for column in self.COLUMNS)
        text = io.StringIO()
        csv.writer(text).writerow(
            self.key(value) if isinstance(value, str) else msgspec.json.encode(value).decode() for value in values
        )
        return text.getvalue().encode()

    def inspect(self, record: bytes) -> tuple[str, bool]:
        try:
            row = dict(zip(self.COLUMNS, next(csv.reader([record.decode()])), strict=True))
            decoding = msgspec.json.decode(row["decoding"] or "{}", type=Decoding)
        except (ValueError, csv.Error, msgspec.DecodeError) as error:
            raise ValueError("a row of it isn't a result") from error
        if not row["error_code"]:
            self.settings.check(row["model"], decoding)
        return row["id"], bool(row["error_code"]) or ESCALATION_FAILED in row["flags"]

    def key(self, identifier: str) -> str:
        """An apostrophe stops a spreadsheet from running the text as a formula."""
        return f"'{identifier}" if identifier.lstrip(" ").startswith(tuple("=+-@\t\r\n'")) else identifier

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        record = b""
        for line in super().records(lines):
            record += line
            if record.count(b'"') % 2 == 0:  # otherwise the line break is inside a cell
                yield record
                record = b""


FORMATS: dict[str, type[Format]] = {"text": Text, "jsonl": JsonLines, "csv": Csv}


def captions(result: Result) -> list[str]:
    return [candidate.caption for candidate in result.candidates] or [result.caption]
