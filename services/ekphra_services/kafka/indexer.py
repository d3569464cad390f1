"""Keeps a store current from the results topic. Offsets are committed only after the store has the results."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ekphra_services.engine.backoff import Backoff
from ekphra_services.kafka import admin, records
from ekphra_services.kafka.consumer import Member
from ekphra_services.kafka.front import read_results
from ekphra_services.kafka.settings import Route
from ekphra_services.store.writer import Busy, Entry, Writer

BATCH, GATHER_SECONDS = 2000, 1
SESSION_SECONDS = 10

log = logging.getLogger(__name__)


class Indexer:
    alive = True  # building an index may take minutes, and a restart would only begin it again

    def __init__(self, route: Route, open_writer: Callable[[], AbstractContextManager[Writer]]) -> None:
        self._route, self._open_writer, self._stopping = route, open_writer, asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self, grace: float = 0) -> None:
        """While another process is the writer, it stands by."""
        backoff = Backoff("store")
        while not self._stopping.is_set():
            try:
                with self._open_writer() as writer:
                    await self._follow(writer)
            except Busy:
                await asyncio.sleep(1)
            except Exception as error:  # a new member starts again from the committed offsets
                await asyncio.sleep(backoff.after(repr(error)))

    async def _follow(self, writer: Writer) -> None:
        route, member = self._route, Member(lambda lost: None)
        try:
            await asyncio.to_thread(admin.ensure_topics, route.cluster, {route.results: admin.RESULTS})
            group = route.cluster.topic("index", writer.store.manifest.id)
            await member.join(route.cluster, group, [route.results], SESSION_SECONDS)
            while not self._stopping.is_set():
                polled, until = list[Any](), time.monotonic() + GATHER_SECONDS
                while len(polled) < BATCH and time.monotonic() < until:
                    polled += await member.poll(BATCH - len(polled), 250)
                await asyncio.to_thread(writer.write, _entries([record for record, _ in polled], writer))
                for record, progress in polled:
                    progress.take(record.offset)
                    progress.finish(record.offset)
                await member.commit()
        finally:
            await member.leave()


def _entries(consumed: list[Any], writer: Writer) -> Iterator[Entry]:
    passed_over = 0
    for result, record in read_results(consumed):
        try:
            stamp, pooled = records.read_vector(records.Record.of(record), writer.store.manifest.encoder)
        except ValueError:
            passed_over += not result.error
        else:
            yield from [] if result.error else [Entry(replace(result, pooled=pooled), stamp)]
    if passed_over:
        log.warning("%d results aren't indexed: they have no vector from the store's encoder", passed_over)
