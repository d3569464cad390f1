"""What happens to one record: it is read, run through the stages, and its outcome stored."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from kafka.errors import KafkaError
from opentelemetry.trace import SpanKind

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Item, Request, Scene, Ticket
from ekphra.schema.results import Failure, Result
from ekphra_services.engine.backoff import Backoff
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import LARGER_MODEL, STAGE_NAMES, Engine
from ekphra_services.kafka import admin, records
from ekphra_services.kafka.publisher import TOO_LARGE, Publisher
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Route
from ekphra_services.telemetry import DEAD_LETTERS, count, span, trace_headers
from ekphra_services.wire import MAX_TICKET_BYTES, Reference

Compute = Callable[[Request | Scene], Awaitable[Item]]

log = logging.getLogger(__name__)


class Reading(NamedTuple):
    item: Item | Reference
    origin: str  # where its request was
    output: str  # where its result goes
    finished: bool = False  # by an earlier stage


class Handler:
    """For one run of neighbouring stages."""

    def __init__(self, engine: Engine, stages: Sequence[str], route: Route, publisher: Publisher, protobuf: bool):
        self.engine, self.stages, self.route = engine, stages, route
        self._publisher, self._protobuf = publisher, protobuf
        self.first = stages[0] == STAGE_NAMES[0]
        own, later = route.before(stages[0], engine.model.id), dict(pairwise(engine.pipeline)).get(stages[-1])
        self.group, self.inputs = (route.first_group, route.inputs) if self.first else (own, [own])
        self.next_topic = route.before(later, engine.model.id) if later else None
        self._later, self._decodes = later, stages[-1] == STAGE_NAMES[-1]

    def topics(self) -> dict[str, dict[str, str]]:
        return {
            **dict.fromkeys(self.inputs, admin.REQUESTS if self.first else admin.HANDOFFS),
            **dict.fromkeys(filter(None, [self.next_topic]), admin.HANDOFFS),
            self.route.results: admin.RESULTS,
            self.route.dead_letters: admin.DEAD_LETTERS,
        }

    async def run(self, item: Any) -> Item:
        return await self.engine.run(item, self.stages, Priority.BACKLOG)

    async def handle(self, consumed: Any, compute: Compute, earlier: asyncio.Task[None] | None) -> None:
        """Return once the outcome is acknowledged. It is sent after that of the key's `earlier` record."""
        record, source = Record.of(consumed), records.place(consumed)
        with span(f"process {consumed.topic}", record.texts, SpanKind.CONSUMER):
            item, origin, output, finished = self.read(record, source)
            request = record.with_headers(trace_headers())
            fetched = item
            item = fetched if finished else await _patiently(compute, fetched, Backoff("stage", record=source))
            if earlier:
                await asyncio.shield(earlier)

            async def deliver(request: Record, outcome: Any, set_aside: bool) -> None:
                if set_aside and isinstance(outcome, Result) and outcome.error:
                    await self._set_aside(record, outcome.error, origin, source)
                if self._decodes:
                    request = records.with_vector(request, outcome, self.engine.model.config.encoder)
                if topic := self._onward(outcome):
                    await self._store(topic, records.handoff_record(request, outcome, origin, output), source)
                else:
                    await self._store(output, records.result_record(request, outcome, self._protobuf), source)
                    count("kafka", outcome)

            try:
                await deliver(request, item, set_aside=not finished)
            except TOO_LARGE:
                failure = Ticket(id=item.id[:256]).fail(ErrorCode.TOO_LARGE, "the key and headers leave no room")
                await deliver(Record(record.key and record.key[:256], b""), failure, set_aside=True)

    def _onward(self, outcome: Any) -> str | None:
        """Results pass through later stages too, to stay in order with their key, but they skip the slow one."""
        return None if self._later == LARGER_MODEL and not self.engine.wants(LARGER_MODEL, outcome) else self.next_topic

    def read(self, record: Record, source: str) -> Reading:
        if self.first:
            origin = record.texts.get(records.ORIGIN, source)[:512]
            return Reading(records.read_request(record, origin, self.route), origin, self.route.results)
        try:
            item, origin, output = records.read_handoff(record)
        except ValueError as error:
            failure = Ticket(id=source).fail(ErrorCode.INVALID_REQUEST, f"the record can't be read: {error}")
            return Reading(failure, source, self.route.results)
        return Reading(item, origin, output, finished=not self.engine.wants(self.stages[0], item))

    async def _set_aside(self, record: Record, failure: Failure, origin: str, source: str) -> None:
        log.warning("Set aside: %s", failure.message, extra={"record": source, "code": failure.code})
        letter = records.dead_letter(record, failure, origin, source, self.inputs[-1])
        try:
            await self._store(self.route.dead_letters, letter, source, may_refuse=True)
        except TOO_LARGE:
            await self._store(self.route.dead_letters, records.by_reference(letter), source)
        DEAD_LETTERS.labels(failure.code).inc()

    async def _store(self, topic: str, record: Record, source: str, may_refuse: bool = False) -> None:
        """Wait for as long as it takes. A record is too large only by its own key and headers, not by our features."""
        backoff = Backoff("broker", record=source)
        carried = len(record.key or b"") + sum(len(name) + len(value) for name, value in record.headers)
        while True:
            try:
                return await self._publisher.send(topic, record)
            except KafkaError as error:
                if isinstance(error, TOO_LARGE) and (may_refuse or carried > MAX_TICKET_BYTES):
                    raise
                await asyncio.sleep(backoff.after(f"{topic}: {type(error).__name__}"))


async def _patiently(step: Callable[[Any], Awaitable[Item]], item: Any, backoff: Backoff) -> Item:
    if isinstance(item, Result) and item.error:
        return item
    while isinstance(outcome := await step(item), Result) and outcome.error and outcome.error.code.retryable:
        await asyncio.sleep(backoff.after(outcome.error.message))
    return outcome
