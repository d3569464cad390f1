"""Keeps a store current from the results topic. Offsets are committed only after the store has the results."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ekphra.schema.errors import ErrorCode
from ekphra.schema.results import BLANK
from ekphra_services.engine.failures import Fault, Outage, classify
from ekphra_services.engine.health import Health
from ekphra_services.kafka import admin, records
from ekphra_services.kafka.consumer import GroupConsumer
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Route
from ekphra_services.store.writer import Busy, Entry, Writer
from ekphra_services.threads import in_thread

BATCH, GATHER_SECONDS = 2000, 1
SESSION_SECONDS = 10

log = logging.getLogger(__name__)


class Indexer:
    def __init__(
        self, route: Route, open_writer: Callable[[], AbstractContextManager[Writer]], health: Health | None = None
    ) -> None:
        self._route, self._open_writer, self._health = route, open_writer, health
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self, grace: float = 0) -> None:
        """While another process is the writer, it stands by."""
        with Outage("store", self._health) as outage:
            while not self._stopping.is_set():
                try:
                    with self._open_writer() as writer:
                        await self._follow(writer, outage)
                except Busy:
                    outage.end()
                    await self._pause(1)
                except Exception as error:  # a new consumer starts again from the committed offsets
                    await self._pause(outage.failed(repr(error)))

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _follow(self, writer: Writer, outage: Outage) -> None:
        route, consumer = self._route, GroupConsumer()
        try:
            await in_thread(admin.ensure_topics, route.cluster, {route.results: admin.RESULTS})
            group = route.cluster.topic("index", writer.store.manifest.id)
            await consumer.join(route.cluster, group, [route.results], SESSION_SECONDS)
            while not self._stopping.is_set():
                polled, until = list[Any](), time.monotonic() + GATHER_SECONDS
                while len(polled) < BATCH and time.monotonic() < until:
                    polled += await consumer.poll(BATCH - len(polled), 250)
                await asyncio.to_thread(_apply, [record for record, _ in polled], writer)
                for record, tracker in polled:
                    tracker.finish(record.offset)
                if await consumer.commit() and consumer.trackers:
                    outage.end()
        finally:
            await consumer.close()


def _apply(consumed: list[Any], writer: Writer) -> None:
    """A tombstone removes its key, and so does news that the key's image has become bad."""
    entries, removed, passed_over = [], dict[str, int](), 0
    manifest = writer.store.manifest

    def remove(name: str, stamp: int) -> None:
        removed[name] = max(stamp, removed.get(name, 0))

    for one in consumed:
        if one.value is None and one.key:
            remove(records.key_text(one.key), records.consumed_stamp(one))
    for result, one in records.read_results(consumed):
        record = Record.of(one)
        if not result.error:
            try:
                stamp, pooled = records.read_vector(record, manifest.encoder, manifest.backbone)
                if not pooled and BLANK not in result.flags:
                    raise ValueError("it has no vector")
                entries.append(Entry(replace(result, pooled=pooled), stamp, key=records.key_text(one.key or b"")))
            except ValueError:
                passed_over += 1
        elif classify(result) is Fault.ITEM and result.error.code != ErrorCode.INVALID_REQUEST:
            remove(result.id, records.stamp(record) - 1)  # its own replay has its stamp
    writer.write(entries)
    writer.forget(removed)
    if passed_over:
        advice = "With --decoder, give the workers --evidence."
        log.warning("%d results aren't indexed: they have no vector from the store's encoder. %s", passed_over, advice)
