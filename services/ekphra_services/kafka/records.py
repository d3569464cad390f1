"""What Ekphra's Kafka records hold."""

import base64
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from ekphra.models.config import EncoderConfig
from ekphra.models.model import encoder_id
from ekphra.schema.errors import ErrorCode
from ekphra.schema.features import Features
from ekphra.schema.items import Request, Scene, Ticket
from ekphra.schema.results import Failure, Result
from ekphra_services import wire
from ekphra_services.kafka.settings import Route
from ekphra_services.v1 import caption_service_pb2, result_pb2, stage_services_pb2

CONTENT_TYPE, PROTOBUF, JSON = "content-type", "application/x-protobuf", "application/json"
ORIGIN, SOURCE, REPLAY_TO, ERROR, MESSAGE, OMITTED, VECTOR = (
    f"ekphra-{name}" for name in ("origin", "source", "replay-to", "error", "message", "omitted", "vector")
)
VECTOR_FORMAT = "1"


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def of(cls, consumed: Any) -> "Record":
        """A null value or header becomes empty, as the producer takes neither."""
        return cls(consumed.key, consumed.value or b"", tuple((name, value or b"") for name, value in consumed.headers))

    @property
    def texts(self) -> dict[str, str]:
        return {name.lower(): value.decode(errors="replace") for name, value in self.headers}

    @property
    def is_protobuf(self) -> bool:
        return "protobuf" in self.texts.get(CONTENT_TYPE, "").lower()

    def with_headers(self, changes: Mapping[str, str | None]) -> "Record":
        """None removes a header."""
        kept = [header for header in self.headers if header[0].lower() not in changes]
        return replace(self, headers=(*kept, *((name, text.encode()) for name, text in changes.items() if text)))


def place(consumed: Any) -> str:
    return f"{consumed.topic}/{consumed.partition}/{consumed.offset}"


def request_record(item: Request | wire.Reference) -> Record:
    record = Record(item.id.encode() or None, wire.request_to_proto(item).SerializeToString())
    return record.with_headers({CONTENT_TYPE: PROTOBUF})


def read_request(record: Record, origin: str, route: Route) -> Request | wire.Reference | Result:
    ticket = Ticket(id=record.key.decode(errors="backslashreplace") if record.key else origin)
    try:
        if record.is_protobuf:
            return wire.request_from_proto(caption_service_pb2.CaptionRequest.FromString(record.value), ticket.id)
        if not route.uri_field:
            return wire.checked(Request(record.value, id=ticket.id))
        document = msgspec.json.decode(record.value)
        if route.id_field:
            ticket = Ticket(id=str(_field(document, route.id_field, str | int)))
        return wire.checked(wire.Reference(_field(document, route.uri_field, str), id=ticket.id))
    except (DecodeError, msgspec.DecodeError, ValueError, RecursionError) as error:
        return Ticket(id=ticket.id[:256]).fail(ErrorCode.INVALID_REQUEST, f"the record can't be read: {error}")


def _field(document: Any, path: str, kind: Any) -> Any:
    for step in path.split("."):
        if isinstance(document, list):
            document = document[int(step)] if step.isdecimal() and int(step) < len(document) else None
        else:
            document = document.get(step) if isinstance(document, dict) else None
    if not isinstance(document, kind):
        raise ValueError(f"its field {path} is missing, or isn't text")
    return document


def handoff_record(request: Record, item: Scene | Result, origin: str, output_topic: str) -> Record:
    outcome, picture = (
        wire.outcome_to_proto(replace(item, previews={})),
        max(item.previews.items(), default=(0, b""))[1],
    )
    handoff = stage_services_pb2.Handoff(outcome=outcome, origin=origin, output_topic=output_topic, picture=picture)
    return replace(request, value=handoff.SerializeToString())


def read_handoff(record: Record) -> tuple[Scene | Result, str, str]:
    """The item, its origin and its output topic. Raises `ValueError` if the record is none of ours."""
    try:
        handoff = stage_services_pb2.Handoff.FromString(record.value)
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


def result_record(request: Record, result: Result, protobuf: bool) -> Record:
    value = wire.result_to_proto(result).SerializeToString() if protobuf else result.to_json().encode()
    changes: dict[str, str | None] = {ORIGIN: None}
    if protobuf or request.is_protobuf:
        changes[CONTENT_TYPE] = PROTOBUF if protobuf else JSON
    return replace(request, value=value).with_headers(changes)


def with_vector(request: Record, result: Result, encoder: EncoderConfig) -> Record:
    """What a store needs beyond the result: the format, the encoder, the time, and the pooled vector."""
    parts = VECTOR_FORMAT, encoder_id(encoder), str(time.time_ns()), base64.b64encode(result.pooled).decode()
    return request.with_headers({VECTOR: None if result.error else " ".join(parts)})


def read_vector(record: Record, encoder: EncoderConfig) -> tuple[int, bytes]:
    """The time, and the vector, which a blank image lacks. Raises `ValueError` unless it is this encoder's."""
    form, source, stamp, text = record.texts.get(VECTOR, "").split(" ")
    pooled, nanoseconds = base64.b64decode(text), int(stamp)
    if (form, source) != (VECTOR_FORMAT, encoder_id(encoder)) or len(pooled) not in (0, 4 + encoder.width):
        raise ValueError("the vector is another encoder's")
    if not 0 <= nanoseconds < 2**63 or (pooled and not 0 < Features.unpack(pooled).scales[0] < 1e4):
        raise ValueError("a number is out of range")
    return nanoseconds, pooled


def read_result(record: Record) -> Result:
    """Raises `ValueError` if the record is none of ours."""
    try:
        if record.is_protobuf:
            return wire.result_from_proto(result_pb2.Result.FromString(record.value))
        return Result.from_json(record.value)
    except (DecodeError, msgspec.DecodeError) as error:
        raise ValueError(error) from error


def dead_letter(record: Record, failure: Failure, origin: str, source: str, replay_to: str) -> Record:
    notes = {ERROR: failure.code.value, MESSAGE: failure.message, ORIGIN: origin, SOURCE: source, REPLAY_TO: replay_to}
    return record.with_headers(notes)


def by_reference(letter: Record) -> Record:
    """For a letter too large for its topic: a replay then reads the record from where it was."""
    return Record(None, b"", letter.headers[-5:]).with_headers({OMITTED: "true"})


def revived(letter: Record, origin: str) -> Record:
    """The record as it was, with its first place, which is the id of a record that has no key."""
    return letter.with_headers({**dict.fromkeys((ERROR, MESSAGE, SOURCE, REPLAY_TO)), ORIGIN: origin})
