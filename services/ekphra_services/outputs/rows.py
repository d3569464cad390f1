"""The rows of an output, whatever its format."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from ekphra.datasets.entry import Entry
from ekphra.schema.errors import ErrorCode
from ekphra.schema.results import ESCALATION_FAILED, JSON, MARKS, Mark, Result

Originals = Callable[[str], str | None]  # the caption that the model wrote for an id, if it is on record


class Row(NamedTuple):
    """Enough of a row to recognise it, and to tell whether a person has changed it."""

    id: str
    caption: str
    flags: Collection[str] = ()
    evidence: str = ""  # a checksum of the objects, attributes and error, which find a row whose id was mangled
    notes: str = ""  # a checksum of everything else

    @property
    def marked(self) -> bool:
        return any(mark in self.flags for mark in MARKS)

    @property
    def failed(self) -> bool:
        return not self.caption or (ESCALATION_FAILED in self.flags and not self.marked)


class Table(ABC):
    """Rows are numbered from 0: first those that `scan` found, and then those that were appended."""

    @abstractmethod
    def scan(self, originals: Originals) -> Iterator[Row]:
        """It changes nothing on disk. It raises `ValueError` for what can't be read as an output."""

    @abstractmethod
    def result(self, number: int) -> Result: ...

    @abstractmethod
    def text(self, number: int) -> str:
        """All of a row, for a person to read."""

    @abstractmethod
    def append(self, result: Result, entry: Entry) -> Row: ...

    @abstractmethod
    def amend(self, number: int, caption: str, mark: Mark | None) -> None:
        """Change a row's caption and mark, in one step, and nothing else."""

    @abstractmethod
    def close(self, dropped: Iterable[int] = ()) -> None:
        """Finish writing, without these rows, which come in order."""

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def files(self) -> list[str]:
        """Those that hold rows now."""

    def repair(self, set_aside: Callable[[str], object]) -> None:
        """Make what was scanned ready to be appended to."""
        return


def saved_meanwhile(path: object) -> ValueError:
    return ValueError(
        f"another program saved {path} during the run, and nothing of that is lost: run the command again"
    )


def checksum(value: Any) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=6).hexdigest() if value else ""


def printable(text: str) -> str:
    """Escape control characters, so that a file's name can't break a line or drive a terminal."""
    if text.isprintable():
        return text
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


def captions(result: Result) -> list[str]:
    return [candidate.caption for candidate in result.candidates] or [result.caption]


def with_mark(flags: Iterable[str], mark: Mark | None, caption: str) -> list[str]:
    """The flags of a row that now has this caption, which may no longer be JSON."""
    kept = [flag for flag in flags if flag not in MARKS and (flag != JSON or _is_json(caption))]
    return [*kept, mark] if mark else kept


def column_name(name: str, own: Collection[str]) -> str:
    """What one of the user's columns is called beside the result's own."""
    return f"input_{name}" if name.strip().lower() in own else name


def read_result(fields: dict[str, Any]) -> Result:
    """A field that a person has spoilt is left out, and a caption that they typed beside an error stands."""
    given = {name: value for name, value in fields.items() if value is not None} | {"id": str(fields.get("id", ""))}
    if given.get("caption"):
        given.pop("error", None)
    if result := _convert(given):
        return result
    sound = {name: value for name, value in given.items() if _convert({"id": "", name: value})}
    if "error" in given:
        sound.setdefault("error", {"code": ErrorCode.INTERNAL, "message": str(given["error"])})
    return msgspec.convert(sound, Result, strict=False)


def _convert(fields: dict[str, Any]) -> Result | None:
    try:
        return msgspec.convert(fields, Result, strict=False)
    except msgspec.ValidationError:
        return None


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
