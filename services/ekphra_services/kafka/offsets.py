"""One partition's unfinished records, and what is committed for it."""

import time
from bisect import bisect_right
from itertools import accumulate, pairwise

import msgspec
from kafka import OffsetAndMetadata

FORMAT = 2
MAX_METADATA = 3500  # characters; brokers take 4,096 by default


class Metadata(msgspec.Struct):
    """A committed offset's metadata. It is committed before the records that it covers are started."""

    ekphra: int = FORMAT
    until: int = 0  # the unfinished records before this offset were in hand
    twice_until: int = 0  # and those before this one had been in a worker's hand before that
    crashes: dict[int, int] = {}  # by offset, for records that were being run alone
    offset: int = -1  # the one that this was written for
    runs: list[int] = []  # from there, by turns, how many offsets are unfinished and how many are finished


class OffsetTracker:
    def __init__(self, committed: OffsetAndMetadata | None) -> None:
        try:
            found = msgspec.json.decode(committed.metadata or "{}", type=Metadata) if committed else Metadata()
        except msgspec.DecodeError:  # another program's
            found = Metadata()
        self.committed, self._inherited = committed, found
        self._position = committed.offset if committed else None  # the next offset to be read
        # The first and the last-plus-one offset of each range that an earlier owner finished.
        self._edges = list(accumulate(found.runs, initial=found.offset))[1:] if found.offset == self._position else []
        self._pending: dict[int, float] = {}  # when each was taken
        self._released = False

    @property
    def position(self) -> int | None:
        return self._position

    def take(self, offset: int) -> bool:
        """False if an earlier owner of the partition finished this record."""
        self.advance(offset)
        self._position = offset + 1
        if bisect_right(self._edges, offset) % 2:
            return False
        self._pending[offset] = time.monotonic()
        return True

    def advance(self, position: int) -> None:
        """The offsets before this hold no more records: transactions and compaction leave gaps."""
        if self._position is not None and position < self._position:  # the log has been replaced
            self._inherited, self._edges = Metadata(), []
        self._position = position

    def finish(self, offset: int) -> None:
        self._pending.pop(offset, None)

    def crashes(self, offset: int) -> int:
        """How many the record may have caused. Being in hand when a worker vanished counts as one."""
        found = self._inherited
        return found.crashes.get(offset, (offset < found.until) + (offset < found.twice_until))

    def set_crashes(self, offset: int, crashes: int | None) -> None:
        """The count that stands if the worker dies now. None clears it."""
        self._inherited.crashes.pop(offset, None)
        if crashes:
            self._inherited.crashes[offset] = crashes

    def release(self) -> None:
        """At a clean stop: the records in hand have crashed nothing."""
        self._released = True

    def oldest_seconds(self) -> float:
        return time.monotonic() - next(iter(self._pending.values())) if self._pending else 0.0

    def to_commit(self) -> OffsetAndMetadata | None:
        """The first unfinished offset, with what has been finished beyond it. None if that is committed already."""
        if self._position is None:
            return None
        found, pending = self._inherited, sorted(self._pending)
        first, reached = pending[0] if pending else self._position, 0 if self._released else self._position
        metadata = Metadata(
            until=max(found.until, reached),
            twice_until=max(found.twice_until, min(found.until, reached)),
            crashes={offset: count for offset, count in found.crashes.items() if offset >= first},
            offset=first,
            runs=[end - start for start, end in pairwise([first, *self._finished_edges(pending, self._position)])],
        )
        while len(text := msgspec.json.encode(metadata).decode()) > MAX_METADATA and metadata.runs:
            del metadata.runs[len(metadata.runs) * 3 // 8 * 2 :]  # which costs only repeated work
        commit = OffsetAndMetadata(first, text)
        return None if commit == self.committed else commit

    def _finished_edges(self, pending: list[int], position: int) -> list[int]:
        read = [(offset + 1, end) for offset, end in pairwise([*pending, position])]
        unread = [(max(start, position), end) for start, end in zip(self._edges[::2], self._edges[1::2], strict=False)]
        return [edge for start, end in read + unread if start < end for edge in (start, end)]
