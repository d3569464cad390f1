"""Keeps a late result from replacing a newer one for its key on a compacted topic."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

from ekphra_services.kafka import records
from ekphra_services.kafka.admin import Admin
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Cluster
from ekphra_services.telemetry import SUPERSEDED
from ekphra_services.threads import SerialThread

POLICY_SECONDS = 30  # for which a topic's cleanup policy is remembered
MARGIN_NS = 600 * 10**9  # read before the time that is needed, as the next late result may be a little older
SPAN_NS = 6 * 3600 * 10**9  # the index is begun again once its start is this much older than is needed


class CompactionGuard:
    """For one output topic. Workers share no state, so it reads the topic itself to learn each key's newest result."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._thread, self._lock = SerialThread("compaction"), asyncio.Lock()
        self._compacted, self._policy_expires = False, 0.0
        self._index: KeyIndex | None = None

    async def write(self, record: Record, send: Callable[[Record], Awaitable[None]]) -> None:
        """A superseded result is left out, as compaction would have removed it had it come in its turn."""
        if not await self._thread.call(self._is_compacted):
            return await send(record)
        async with self._lock:
            if await self._thread.call(self._is_superseded, record):
                return SUPERSEDED.inc()
            await send(record)
            while newer := await self._thread.call(self._overwritten, record):  # another worker's, just before ours
                await send(newer)
        return None

    def close(self) -> None:
        self._thread.close(self._forget)

    def _is_compacted(self) -> bool:
        if time.monotonic() >= self._policy_expires:
            with closing(Admin(self._cluster)) as admin:
                self._compacted = admin.is_compacted(self._topic)
            self._policy_expires = time.monotonic() + POLICY_SECONDS
        return self._compacted

    def _is_superseded(self, record: Record) -> bool:
        stamp = records.stamp(record)
        if self._index and not 0 <= stamp - self._index.since <= SPAN_NS:
            self._forget()
        self._index = self._index or KeyIndex(self._cluster, self._topic, max(stamp - MARGIN_NS, 0))
        self._catch_up(record.key)
        return self._index.newest(record.key) > stamp

    def _overwritten(self, record: Record) -> Record | None:
        fresh = self._catch_up(record.key)
        newest = max(reversed(fresh), key=records.consumed_stamp, default=None)
        return Record.of(newest) if fresh and newest is not fresh[-1] else None

    def _catch_up(self, key: bytes | None) -> list[Any]:
        assert self._index
        try:
            return self._index.catch_up(key)
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        index, self._index = self._index, None
        if index:
            index.close()


class KeyIndex:
    """The newest stamp of each key that was written since a time. It is in a temporary file, so memory stays level."""

    def __init__(self, cluster: Cluster, topic: str, since: int) -> None:
        self.since, self._reader = since, Reader(cluster, topic, {}, since_ms=since // 10**6)
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE keys (key BLOB PRIMARY KEY, stamp INTEGER) WITHOUT ROWID")

    def catch_up(self, key: bytes | None) -> list[Any]:
        """Read on to the topic's end, and return what that brought for this key."""
        upsert = "INSERT INTO keys VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET stamp = max(stamp, excluded.stamp)"
        found = []
        with self._table:
            for consumed in self._reader.records(follow=False):
                self._table.execute(upsert, (consumed.key or b"", records.consumed_stamp(consumed)))
                found += [consumed] * (consumed.key == key)
        return found

    def newest(self, key: bytes | None) -> int:
        return (self._table.execute("SELECT stamp FROM keys WHERE key = ?", (key,)).fetchone() or [0])[0]

    def close(self) -> None:
        self._table.close()
        self._reader.close()
