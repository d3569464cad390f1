"""One partition's unfinished records, and the mark that is committed for it."""

import time

import msgspec
from kafka import OffsetAndMetadata

FORMAT = 1


class Note(msgspec.Struct):
    """An offset's metadata. It is committed before the records that it covers are started."""

    ekphra: int = FORMAT
    until: int = 0  # records from the offset up to this one were in hand
    crashes: dict[int, int] = {}  # by offset, for records that were being run alone


class Progress:
    def __init__(self, committed: OffsetAndMetadata | None) -> None:
        try:
            self._note = msgspec.json.decode(committed.metadata or "{}", type=Note) if committed else Note()
        except msgspec.DecodeError:  # another program's
            self._note = Note()
        self._next: int | None = None
        self._pending: dict[int, float] = {}  # when each was taken, oldest first
        self.committed = committed

    def take(self, offset: int) -> int:
        """Return how many crashes the record may have caused. Being in hand at one counts as the first."""
        self._pending[offset], self._next = time.monotonic(), offset + 1
        return self._note.crashes.get(offset, int(offset < self._note.until))

    def blame(self, offset: int, crashes: int | None) -> None:
        """Set the count that stands if the worker dies now. None clears it."""
        self._note.crashes.pop(offset, None)
        if crashes:
            self._note.crashes[offset] = crashes

    def finish(self, offset: int) -> None:
        del self._pending[offset]

    def oldest_seconds(self) -> float:
        return time.monotonic() - next(iter(self._pending.values())) if self._pending else 0.0

    def mark(self) -> OffsetAndMetadata | None:
        """What to commit: the first unfinished offset. None if that is committed already."""
        if self._next is None:
            return None
        first = next(iter(self._pending), self._next)
        crashes = {offset: count for offset, count in self._note.crashes.items() if offset >= first}
        note = Note(FORMAT, max(self._note.until, self._next), crashes)
        mark = OffsetAndMetadata(first, msgspec.json.encode(note).decode())
        return None if mark == self.committed else mark
