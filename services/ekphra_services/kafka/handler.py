"""What happens to one record: it is read, fetched and run through the stages, and its outcome is written."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from opentelemetry.trace import SpanKind

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Item, Request, Ticket
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.engine.failures import Fault, Schedule, StageRetries, classify
from ekphra_services.inputs.fetcher import FIRST_ATTEMPTS, RETRIES
from ekphra_services.kafka import records
from ekphra_services.kafka.delivery import Delivery, Envelope
from ekphra_services.kafka.producer import REFUSED
from ekphra_services.kafka.records import Parking, Record
from ekphra_services.kafka.topology import Topology
from ekphra_services.telemetry import WAITS, span, trace_headers
from ekphra_services.wire import Reference

log = logging.getLogger(__name__)


class Turn(Protocol):
    """A record's place among the others that are in hand."""

    def waiting(self, at_once: bool = False) -> AbstractContextManager[None]:
        """Around a wait for something outside, during which other records may be taken."""

    async def compute(self, item: Item, step: Callable[[], Awaitable[Item]]) -> Item:
        """Run the step: alone if the record may have crashed a worker, and not at all if it keeps doing so."""

    async def after_key(self) -> None:
        """Wait for the outcome of the previous record with this key."""


class Handler:
    """For one run of neighbouring stages."""

    def __init__(self, engine: Engine, topology: Topology, delivery: Delivery, schedule: Schedule) -> None:
        self._engine, self._topology, self._delivery, self._schedule = engine, topology, delivery, schedule
        self._retries, self._last_stamp = StageRetries(engine.health), 0

    async def handle(self, consumed: Any, turn: Turn) -> None:
        """Return once the record needs no more attention: its outcome is acknowledged, or it is parked."""
        record = Record.of(consumed)
        with span(f"process {consumed.topic}", record.texts, SpanKind.CONSUMER):
            parking = records.read_parking(record) if consumed.topic == self._topology.retries else None
            envelope, item = self._open(record, records.place(consumed), parked=bool(parking))
            try:
                outcome = await self._process(envelope, item, parking, turn)
            except Exception as error:  # a fault of ours, which mustn't stop the partition
                log.exception("A record couldn't be handled", extra={"record": envelope.source})
                outcome = Ticket(id=envelope.id).fail(ErrorCode.INTERNAL, f"the worker failed: {type(error).__name__}")
            await turn.after_key()
            if isinstance(outcome, Parking):
                with contextlib.suppress(*REFUSED):
                    return await self._delivery.park(envelope, outcome)
                outcome = Ticket(id=envelope.id).fail(
                    ErrorCode.UNAVAILABLE, "the source failed, and parking was refused"
                )
            passing_on = outcome is item and not self._topology.first and envelope.origin != envelope.source
            assert not isinstance(outcome, Request)
            return await self._delivery.deliver(envelope, outcome, has_letter=passing_on)

    def _open(self, record: Record, source: str, parked: bool) -> tuple[Envelope, Item | Reference | None]:
        """The item is None for a tombstone."""
        route, notes = self._topology.route, record.texts
        item: Item | Reference | None
        headers: dict[str, str | None] = {**trace_headers()}
        if self._topology.first:
            origin, output = notes.get(records.ORIGIN, source)[:512], route.results
            source = notes.get(records.SOURCE, source) if parked else source
            item = records.read_request(record, origin, route)
            headers |= dict.fromkeys([records.RETRY, records.SOURCE])
        else:
            try:
                item, origin, output = records.read_handoff(record)
            except ValueError as error:
                item = Ticket(id=source).fail(ErrorCode.INVALID_REQUEST, f"the record can't be read: {error}")
                origin, output = source, route.results
        if not records.stamp(record) or (self._topology.first and records.LATE not in notes):
            self._last_stamp = max(time.time_ns(), self._last_stamp + 1)
            headers[records.STAMP] = str(self._last_stamp)
        return Envelope(record.with_headers(headers), item.id if item else origin, source, origin, output), item

    async def _process(
        self, envelope: Envelope, item: Item | Reference | None, parking: Parking | None, turn: Turn
    ) -> Item | Parking | None:
        if not isinstance(item, Reference):
            if item and self._engine.wants(self._topology.stages[0], item):
                return await self._run(envelope, item, turn)
            return item
        if parking:
            with turn.waiting(at_once=True):  # for a bounded time, as those behind it may be due sooner
                await asyncio.sleep(min(parking.due, parking.parked + self._schedule.longest) - time.time())
            if parking.due > parking.parked + self._schedule.longest:
                return parking._replace(parked=time.time())
        async with contextlib.AsyncExitStack() as held:
            try:
                with turn.waiting():
                    fetch = self._engine.fetcher.fetch(item.uri, RETRIES if parking else FIRST_ATTEMPTS)
                    image = await held.enter_async_context(fetch)
            except ImageError as error:
                return self._next_attempt(envelope, error, parking) or item.fail(error.code, error.message)
            return await self._run(envelope, Request(image, **item.ticket()), turn)

    def _next_attempt(self, envelope: Envelope, error: ImageError, earlier: Parking | None) -> Parking | None:
        now = time.time()
        since = earlier.since if earlier else now
        delay = self._schedule.delay(now - since, error.retry_after)
        if delay is None or classify(error) is not Fault.SOURCE:
            return None
        WAITS.labels("source").inc()
        if not earlier:
            log.warning("Parked: %s", error.message, extra={"record": envelope.source})
        return Parking(since, now, now + delay)

    async def _run(self, envelope: Envelope, item: Item, turn: Turn) -> Item:
        def step() -> Awaitable[Item]:
            return turn.compute(item, lambda: self._engine.run(item, self._topology.stages, Priority.BACKLOG))

        return self._engine.settle(item, await self._retries.run(step, record=envelope.source))
