"""Reading what a run has saved, and correcting it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ekphra.datasets.entry import Entry, Place, file_stamp
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.results import ACCEPTED, EDITED, Mark, Result
from ekphra_services.inputs.listing import list_entries
from ekphra_services.outputs.base import Busy
from ekphra_services.outputs.rows import with_mark

__all__ = ["ACCEPTED", "EDITED", "Busy", "Conflict", "Mark", "Row", "Saved", "entry_at", "marked"]

LONGEST_CAPTION = 100_000


@dataclass(frozen=True)
class Row:
    key: str  # short, safe in a URL, and the same after a rerun
    result: Result
    place: Place | None
    original: str = ""  # the model's caption, if it is known

    @property
    def mark(self) -> Mark | None:
        return self.result.mark


class Conflict(ValueError):
    def __init__(self, current: Row) -> None:
        super().__init__("the caption has been changed elsewhere")
        self.current = current


class Saved(ABC):
    """It holds no lock on the output between calls, and any thread may call it."""

    def __init__(self) -> None:
        self._turn = threading.RLock()

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """One for each image."""

    @abstractmethod
    def row(self, key: str) -> Row:
        """As it is on disk now, or `KeyError`."""

    @abstractmethod
    def version(self) -> str:
        """It differs once someone else has written."""

    @abstractmethod
    def _save(self, seen: Row, caption: str, mark: Mark | None) -> None:
        """It calls `_check` once nobody else can write."""

    def picture(self, key: str) -> bytes:
        """The image's bytes, or `ImageError`."""
        if not ((place := self.row(key).place) and (entry := entry_at(place))):
            raise ImageError(ErrorCode.NOT_FOUND, "the image can't be found from here")
        return entry.load()

    def save(self, seen: Row, caption: str, mark: Mark | None) -> Row:
        """It is on disk when this returns. Raises `Conflict` if the row is no longer as `seen`, and `Busy`."""
        if not 0 < len(caption := caption.strip()) <= LONGEST_CAPTION:
            raise ValueError(f"a caption has 1 to {LONGEST_CAPTION} characters")
        with self._turn:
            self._save(seen, caption, mark)
            return self.row(seen.key)

    def _check(self, seen: Row) -> None:
        current = self.row(seen.key)
        if (current.result.caption, current.mark) != (seen.result.caption, seen.mark):
            raise Conflict(current)
        if current.result.error:
            raise ValueError("this image failed, so it has no caption to correct")


def marked(result: Result, mark: Mark | None, caption: str | None = None) -> Result:
    caption = result.caption if caption is None else caption
    return replace(result, caption=caption, flags=tuple(with_mark(result.flags, mark, caption)))


def entry_at(place: Place) -> Entry | None:
    """The last few archives and tables stay listed, as their images tend to be asked for together."""
    if place.is_file:
        return Entry.of_file(place.origin)
    return _contents(place.origin, file_stamp(place.origin)).get(place.part)


@lru_cache(maxsize=4)
def _contents(origin: str, stamp: str) -> dict[str, Entry]:
    try:
        return {entry.place.part: entry for entry in list_entries([origin])}
    except ValueError:  # such as a table with two columns of images
        return {}
