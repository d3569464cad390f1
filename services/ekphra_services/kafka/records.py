"""What Ekphra's Kafka records hold."""

import base64
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from ekphra.models.config import EncoderConfig, ModelConfig
from ekphra.models.model import encoder_id
from ekphra.schema.errors import ErrorCode
from ekphra.schema.features import Features
from ekphra.schema.items import Request, Scene, Ticket
from ekphra.schema.results import Failure, Result
from ekphra_services import wire
from ekphra_services.kafka import documents
from ekphra_services.kafka.settings import Route
from ekphra_services.v1 import caption_service_pb2, result_pb2, stage_services_pb2

CONTENT_TYPE, PROTOBUF, JSON = "content-type", "application/x-protobuf", "application/json"
ORIGIN, SOURCE, REPLAY_TO, ERROR, MESSAGE, OMITTED, VECTOR = (
    f"ekphra-{name}" for name in ("origin", "source", "replay-to", "error", "message", "omitted", "vector")
)
STAMP = "ekphra-stamp"  # when the first stage took the request, in nanoseconds. It orders a key's outcomes.
LATE = "ekphra-late"  # on a record that later ones of its key may have overtaken
BACKBONE = "ekphra-backbone"  # what read the pixels: the vector's encoder, or a student of it
RETRY = "ekphra-retry"
OUTPUT = "ekphra-output"  # on a tombstone between stages, which has no value to name its output topic
VECTOR_FORMAT = RETRY_FORMAT = "1"
LONGEST_BARE_KEY = 1024

log = logging.getLogger(__name__)


class Parking(NamedTuple):
    """Seconds since the epoch."""

    since: float  # the first failure
    parked: float
    due: float


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None  # None for a tombstone
    headers: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def of(cls, consumed: Any) -> "Record":
        """A null header, or a null value with no key, becomes empty, as the producer takes neither."""
        value = b"" if consumed.value is None and consumed.key is None else consumed.value
        return cls(consumed.key, value, tuple((name, text or b"") for name, text in consumed.headers))

    @cached_property
    def texts(self) -> dict[str, str]:
        return {name.lower(): value.decode(errors="replace") for name, value in self.headers}

    @property
    def overhead(self) -> int:
        """The bytes of its key and headers."""
        return len(self.key or b"") + sum(len(name) + len(value) for name, value in self.headers)

    @property
    def is_protobuf(self) -> bool:
        return "protobuf" in self.texts.get(CONTENT_TYPE, "").lower()

    def with_headers(self, changes: Mapping[str, str | None]) -> "Record":
        """None removes a header."""
        kept = [header for header in self.headers if header[0].lower() not in changes]
        return replace(self, headers=(*kept, *((name, text.encode()) for name, text in changes.items() if text)))


def place(consumed: Any) -> str:
    return f"{consumed.topic}/{consumed.partition}/{consumed.offset}"


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def stamp(record: Record) -> int:
    """0 if it has none."""
    text = record.texts.get(STAMP, "")
    return int(text) if re.fullmatch("[0-8]?[0-9]{1,18}", text) else 0


def consumed_stamp(consumed: Any) -> int:
    """A record that has no stamp is ordered by Kafka's own time for it."""
    return stamp(Record.of(consumed)) or min(max(consumed.timestamp, 0) * 10**6, 2**63 - 1)


def request_record(item: Request | wire.Reference) -> Record:
    record = Record(item.id.encode() or None, wire.request_to_proto(item).SerializeToString())
    return record.with_headers({CONTENT_TYPE: PROTOBUF})


def read_request(record: Record, origin: str, route: Route) -> Request | wire.Reference | Result | None:
    """None for a tombstone."""
    if record.value is None:
        return None
    ticket = Ticket(id=key_text(record.key) if record.key else origin)
    try:
        if any("\ufffd" in name for name in record.texts):
            raise ValueError("a header's name isn't UTF-8")
        if record.is_protobuf:
            return wire.request_from_proto(caption_service_pb2.CaptionRequest.FromString(record.value), ticket.id)
        if not route.uri_field:
            return wire.checked(Request(record.value, id=ticket.id))
        document = documents.decode(record.value)
        if route.id_field:
            ticket = Ticket(id=str(documents.field(document, route.id_field, str | int)))
        used, room = (
            [route.uri_field, route.id_field or route.uri_field],
            wire.MAX_TICKET_BYTES - len(ticket.id.encode()),
        )
        ticket = replace(ticket, metadata=documents.other_fields(document, used, room))
        return wire.checked(wire.Reference(documents.field(document, route.uri_field, str), **ticket.ticket()))
    except (DecodeError, ValueError, RecursionError) as error:
        return replace(ticket, id=ticket.id[:256]).fail(ErrorCode.INVALID_REQUEST, f"the record can't be read: {error}")


def parked_record(request: Record, parking: Parking, origin: str, source: str) -> Record:
    times = " ".join([RETRY_FORMAT, *(f"{time:.3f}" for time in parking)])
    return request.with_headers({RETRY: times, LATE: "true", ORIGIN: origin, SOURCE: source})


def read_parking(record: Record) -> Parking | None:
    found = re.fullmatch(RETRY_FORMAT + r" (\d{1,12}\.\d{3})" * 3, record.texts.get(RETRY, ""))
    return Parking(*map(float, found.groups())) if found else None


def handoff_record(request: Record, item: Scene | Result | None, origin: str, output_topic: str) -> Record:
    if item is None:
        return request.with_headers({OUTPUT: output_topic, ORIGIN: origin})
    outcome, picture = (
        wire.outcome_to_proto(replace(item, previews={})),
        max(item.previews.items(), default=(0, b""))[1],
    )
    handoff = stage_services_pb2.Handoff(outcome=outcome, origin=origin, output_topic=output_topic, picture=picture)
    return replace(request, value=handoff.SerializeToString())


def read_handoff(record: Record) -> tuple[Scene | Result | None, str, str]:
    """The item (None for a tombstone), its origin and its output topic. Raises `ValueError` if it is none of ours."""
    if record.value is None and record.texts.keys() >= {ORIGIN, OUTPUT}:
        return None, record.texts[ORIGIN], record.texts[OUTPUT]
    try:
        handoff = stage_services_pb2.Handoff.FromString(record.value or b"")
        if not (handoff.output_topic and handoff.HasField("outcome")):
            raise ValueError("it is incomplete")
        previews = {0: handoff.picture} if handoff.picture else {}
        return (
            replace(wire.outcome_from_proto(handoff.outcome), previews=previews),
            handoff.origin,
            handoff.output_topic,
        )
    except (DecodeError, msgspec.DecodeError) as error:
        raise ValueError(error) from error


def result_record(request: Record, result: Result | None, protobuf: bool) -> Record:
    changes: dict[str, str | None] = dict.fromkeys([ORIGIN, OUTPUT, LATE])
    if result is None:
        return request.with_headers(changes)
    value = wire.result_to_proto(result).SerializeToString() if protobuf else result.to_json().encode()
    if result.error:
        changes |= dict.fromkeys([VECTOR, BACKBONE])
    if protobuf or request.is_protobuf:
        changes[CONTENT_TYPE] = PROTOBUF if protobuf else JSON
    return replace(request, value=value).with_headers(changes)


def bare(request: Record) -> Record:
    """With only what an error result can't do without."""
    key = request.key and request.key[:LONGEST_BARE_KEY]
    return Record(key, b"").with_headers({name: request.texts.get(name) for name in (STAMP, LATE)})


def with_vector(request: Record, result: Result, config: ModelConfig) -> Record:
    """What a store needs beyond the result: the format, the encoder, the stamp, and the pooled vector."""
    parts = VECTOR_FORMAT, encoder_id(config.encoder), str(stamp(request)), base64.b64encode(result.pooled).decode()
    return request.with_headers({VECTOR: " ".join(parts), BACKBONE: encoder_id(config.backbone)})


def read_vector(record: Record, encoder: EncoderConfig, backbone: EncoderConfig | None) -> tuple[int, bytes]:
    """The stamp, and the vector, which a blank image lacks. Raises `ValueError` unless it is this encoder's."""
    form, source, time, text = record.texts.get(VECTOR, "").split(" ")
    pooled, nanoseconds = base64.b64decode(text), int(time)
    if (form, source) != (VECTOR_FORMAT, encoder_id(encoder)) or len(pooled) not in (0, 4 + encoder.width):
        raise ValueError("the vector is another encoder's")
    if backbone and record.texts.get(BACKBONE) not in (None, encoder_id(backbone)):
        raise ValueError("the vector is another backbone's")
    if not 0 <= nanoseconds < 2**63 or (pooled and not 0 < Features.unpack(pooled).scales[0] < 1e4):
        raise ValueError("a number is out of range")
    return nanoseconds, pooled


def read_result(record: Record) -> Result:
    """Raises `ValueError` if the record is none of ours."""
    try:
        if record.is_protobuf:
            return wire.result_from_proto(result_pb2.Result.FromString(record.value or b""))
        return Result.from_json(record.value or b"")
    except (DecodeError, msgspec.DecodeError) as error:
        raise ValueError(error) from error


def read_results(consumed: Iterable[Any]) -> Iterator[tuple[Result, Any]]:
    """Each result with its record. Tombstones are passed over."""
    for record in consumed:
        try:
            yield from [] if record.value is None else [(read_result(Record.of(record)), record)]
        except ValueError:
            log.warning("%s isn't a result", place(record))


def dead_letter(record: Record, failure: Failure, origin: str, source: str, replay_to: str) -> Record:
    notes = {ERROR: failure.code.value, MESSAGE: failure.message, ORIGIN: origin, SOURCE: source, REPLAY_TO: replay_to}
    return record.with_headers(notes)


def by_reference(letter: Record) -> Record:
    """For a letter too large for its topic: a replay then reads the record from where it was."""
    notes = {name: letter.texts.get(name) for name in (ERROR, MESSAGE, ORIGIN, SOURCE, REPLAY_TO, STAMP)}
    return Record(None, b"").with_headers({**notes, OMITTED: "true"})


def revived(letter: Record, origin: str, first_stamp: int) -> Record:
    """The record as it was, with its first place, which is the id of a record that has no key."""
    kept = {ORIGIN: origin, STAMP: str(first_stamp), LATE: "true"}
    return letter.with_headers({**dict.fromkeys((ERROR, MESSAGE, SOURCE, REPLAY_TO)), **kept})
