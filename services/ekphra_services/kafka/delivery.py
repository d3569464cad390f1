"""Where a record's outcome is written: the next stage's topic, the output, the retry topic or the dead letters."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from kafka.errors import InvalidRecordError, KafkaError

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Scene
from ekphra.schema.results import Failure, Result
from ekphra_services.engine.engine import STAGE_NAMES, Engine
from ekphra_services.engine.failures import Outage
from ekphra_services.kafka import records
from ekphra_services.kafka.compaction import CompactionGuard
from ekphra_services.kafka.producer import REFUSED, TOO_LARGE, Producer
from ekphra_services.kafka.records import Parking, Record
from ekphra_services.kafka.topology import Topology
from ekphra_services.telemetry import DEAD_LETTERS, PARKED, count
from ekphra_services.wire import MAX_TICKET_BYTES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Envelope:
    record: Record  # with the headers that its outcome inherits
    id: str
    source: str  # where this stage read it
    origin: str  # where its request was
    output: str  # where its result goes


class Delivery:
    """Each method returns once its records are acknowledged, however long that takes."""

    def __init__(self, engine: Engine, topology: Topology, producer: Producer, protobuf: bool) -> None:
        self._engine, self._topology, self._producer, self._protobuf = engine, topology, producer, protobuf
        self._guards: dict[str, CompactionGuard] = {}
        self._need_keys: set[str] = set()  # the topics that have refused a record with none

    async def deliver(self, envelope: Envelope, outcome: Scene | Result | None, has_letter: bool) -> None:
        """None is a tombstone. An error that an earlier stage is passing on has its dead letter already."""
        failure = outcome.error if isinstance(outcome, Result) else None
        if failure and not has_letter:
            await self._dead_letter(envelope, failure)
        with Outage("broker", self._engine.health, record=envelope.source) as outage:
            while refusal := await self._forward(envelope, outcome):
                error = Result(envelope.id[:256], error=refusal)
                if not await self._forward(replace(envelope, record=records.bare(envelope.record), id=error.id), error):
                    break
                await outage.wait(f"{refusal.message}, and even an error")  # so the fault isn't this record's
        if refusal and not failure:
            await self._dead_letter(envelope, refusal)

    async def park(self, envelope: Envelope, parking: Parking) -> None:
        """Raises one of REFUSED for a record that the retry topic won't take."""
        parked = records.parked_record(envelope.record, parking, envelope.origin, envelope.source)
        await self._send(envelope, self._topology.route.retries, parked)
        PARKED.inc()

    def close(self) -> None:
        for guard in self._guards.values():
            guard.close()

    async def _forward(self, envelope: Envelope, outcome: Scene | Result | None) -> Failure | None:
        """Return the topic's refusal, if any. Results pass through later stages, to stay in order with their key."""
        engine, stage, record = self._engine, self._topology.next_stage, envelope.record
        if isinstance(outcome, Result) and self._topology.stages[-1] == STAGE_NAMES[-1]:
            record = records.with_vector(record, outcome, engine.model.config)
        optional = bool(stage and engine.is_optional(stage))
        onward = stage and (not optional or (outcome and engine.wants(stage, outcome)))
        topic = (onward and self._topology.next_topic) or envelope.output
        try:
            if onward:
                record = record.with_headers({records.LATE: "true"}) if optional else record
                handoff = records.handoff_record(record, outcome, envelope.origin, envelope.output)
                # A topic of ours that has no room for features is set up wrongly, which is no record's fault.
                await self._send(envelope, topic, handoff, may_refuse=record.overhead > MAX_TICKET_BYTES)
            else:
                assert not isinstance(outcome, Scene)
                result = records.result_record(record, outcome, self._protobuf)
                await self._send(envelope, topic, result, late=records.LATE in record.texts)
                if outcome:
                    count("kafka", outcome)
        except REFUSED as error:
            code = ErrorCode.TOO_LARGE if isinstance(error, TOO_LARGE) else ErrorCode.INVALID_REQUEST
            return Failure(code, f"{topic} refuses the result ({type(error).__name__})")
        return None

    async def _dead_letter(self, envelope: Envelope, failure: Failure) -> None:
        log.warning("Set aside: %s", failure.message, extra={"record": envelope.source, "code": failure.code})
        topic, replay_to = self._topology.route.dead_letters, self._topology.source.topics[-1]
        letter = records.dead_letter(envelope.record, failure, envelope.origin, envelope.source, replay_to)
        try:
            await self._send(envelope, topic, letter)
        except REFUSED:
            await self._send(envelope, topic, records.by_reference(letter), may_refuse=False)
        DEAD_LETTERS.labels(failure.code).inc()

    async def _send(
        self, envelope: Envelope, topic: str, record: Record, may_refuse: bool = True, late: bool = False
    ) -> None:
        send = partial(self._producer.send, topic)
        with Outage("broker", self._engine.health, record=envelope.source) as outage:
            while True:
                if record.key is None and topic in self._need_keys:
                    record = replace(record, key=envelope.id.encode())
                try:
                    return await (self._guard(topic).write(record, send) if late and record.key else send(record))
                except KafkaError as error:
                    if isinstance(error, InvalidRecordError) and record.key is None:  # the topic is compacted
                        self._need_keys.add(topic)
                    elif isinstance(error, REFUSED) and may_refuse:
                        raise
                    else:
                        await outage.wait(f"{topic} didn't take a record: {type(error).__name__}")

    def _guard(self, topic: str) -> CompactionGuard:
        if topic not in self._guards:
            self._guards[topic] = CompactionGuard(self._topology.route.cluster, topic)
        return self._guards[topic]
