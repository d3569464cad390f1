"""A store as the output of `ekphra index`."""

import time
from collections.abc import Sequence

from ekphra.datasets.entry import Entry as Listed
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Status
from ekphra_services.outputs.records import Record, Records, place_key
from ekphra_services.outputs.resumable import Resumable
from ekphra_services.store.prune import vanished
from ekphra_services.store.records import COLUMNS, record_of
from ekphra_services.store.writer import FILE_ROWS, Entry, Writer

THUMBNAIL_SIDE = 160
WRITE_SECONDS, WRITE_ROWS = 10, 5000  # a kill loses this much work at most


class StoreOutput(Resumable):
    """It keeps no errors, so a failed image is tried again."""

    previews = (THUMBNAIL_SIDE,)

    def __init__(self, writer: Writer) -> None:
        rows = enumerate(writer.store.rows(COLUMNS))
        super().__init__(
            Records(record_of(number, row, writer.store.folder) for number, row in rows), retry_failed=False
        )
        self._writer, self._count = writer, writer.store.count()
        self._entries, self._restamped, self._removed = list[Entry](), list[dict[str, str | None]](), list[str]()
        self._written, self._changes = time.monotonic(), 0
        self._damaged: set[str] = set()  # archives and tables that couldn't be read in full
        for twin in list(self.records.superseded()):  # the same file under another spelling
            self._drop(twin)

    def name_of(self, entry: Listed) -> str:
        return entry.id

    def write(self, outcome: Outcome) -> Result | Status:
        if outcome.result and outcome.result.error and outcome.task.entry.place.part:
            self._damaged.add(outcome.task.entry.place.origin)
        return super().write(outcome)

    def restamp(self, record: Record) -> None:
        self._restamped.append({"id": record.name, "place": record.place, "image_stamp": record.stamp})
        self.records.put([record])
        self._flush_if_due()

    def add(self, outcome: Outcome, result: Result, earlier: Record | None) -> None:
        listed, place = outcome.task.entry, place_key(outcome.task.entry.place)
        if result.error:
            return self._drop(earlier) if earlier else None
        name = earlier.name if earlier else place if self.records.last(name=result.id) else result.id
        self.records.put([Record(earlier.number if earlier else self._count, name, place, listed.stamp)])
        self._count += 1
        source = {"place": place, "image_stamp": listed.stamp, "digest": outcome.digest}
        thumbnail = result.previews.get(THUMBNAIL_SIDE, b"")
        self._entries.append(Entry(result, time.time_ns(), thumbnail, own_id=name, **source))
        return self._flush_if_due()

    def prune(self, paths: Sequence[str]) -> int:
        """After a whole run: remove what is gone from under these paths, or raise `ValueError` and remove nothing."""
        for record in (gone := vanished(self.records, paths, self._damaged)):
            self._drop(record)
        return len(gone)

    def __exit__(self, *exception: object) -> None:
        self._flush()
        if self._changes >= FILE_ROWS and not any(exception):
            self._writer.tidy()

    def _drop(self, record: Record) -> None:
        self._removed.append(record.name)
        self.records.remove(record.number)

    def _flush_if_due(self) -> None:
        if time.monotonic() - self._written > WRITE_SECONDS or len(self._entries) + len(self._restamped) >= WRITE_ROWS:
            self._flush()

    def _flush(self) -> None:
        removed, restamped, entries = self._removed, self._restamped, self._entries
        self._removed, self._restamped, self._entries = [], [], []
        self._writer.remove(removed)
        self._writer.restamp(restamped)
        self._writer.write(entries, regardless=True)
        self._written, self._changes = time.monotonic(), self._changes + len(removed) + len(restamped) + len(entries)
