"""Between the library's items and protobuf messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.unknown_fields import UnknownFieldSet

from ekphra.describer import MAX_OBJECTS
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.features import Features
from ekphra.schema.items import Item, Request, Scene, Ticket
from ekphra.schema.options import Decoding
from ekphra.schema.results import Attribute, Box, Object, Result
from ekphra_services.v1 import caption_service_pb2, result_pb2, stage_services_pb2

MAX_PREVIEW_SIDE = 4096
MAX_TICKET_BYTES = 64 * 1024  # an id and its metadata, which come back in every result


@dataclass(frozen=True)
class Reference(Ticket):
    """A request whose image is still to be fetched."""

    uri: str


def size(item: Item | Reference) -> int:
    """The bytes of an item that admission counts."""
    if isinstance(item, Scene):
        return item.features.values.nbytes + len(item.picture) + sum(map(len, item.previews.values()))
    return len(item.image) if isinstance(item, Request) and isinstance(item.image, bytes) else 0


def checked(item: Request | Reference) -> Request | Reference | Result:
    if sum(len(text.encode()) for text in (item.id, *item.metadata, *item.metadata.values())) <= MAX_TICKET_BYTES:
        return item
    return Ticket(id=item.id[:256]).fail(ErrorCode.INVALID_REQUEST, "the id and metadata are over 64 KB")


AnyItem = TypeVar("AnyItem", bound=Item | Reference)


def with_defaults(item: AnyItem, defaults: Decoding) -> AnyItem | Result:
    """Fill in a server's own options, where the request left them open."""
    if not (isinstance(item, Ticket) and defaults.given()):
        return item
    try:
        return cast(AnyItem, replace(item, decoding=item.decoding.over(defaults)))
    except ValueError as error:
        return item.fail(ErrorCode.INVALID_REQUEST, f"with this server's default options, {error}")


def decoding_to_proto(decoding: Decoding) -> result_pb2.Decoding:
    """Only what the caller chose. A list that was chosen to be empty has one empty entry, or it would be unset."""
    given: dict[str, Any] = {name: [""] if value == () else value for name, value in decoding.given().items()}
    return result_pb2.Decoding(**given)


def request_to_proto(item: Request | Reference) -> caption_service_pb2.CaptionRequest:
    message = caption_service_pb2.CaptionRequest(
        id=item.id, metadata=item.metadata, decoding=decoding_to_proto(item.decoding)
    )
    if isinstance(item, Reference):
        message.uri = item.uri
    else:
        assert isinstance(item.image, bytes)
        message.image = item.image
    return message


def request_from_proto(
    message: caption_service_pb2.CaptionRequest, fallback_id: str = ""
) -> Request | Reference | Result:
    ticket = Ticket(id=message.id or fallback_id, metadata=dict(message.metadata))
    try:
        fields = replace(ticket, decoding=_decoding(message.decoding)).ticket()
    except ValueError as error:
        return ticket.fail(ErrorCode.INVALID_REQUEST, str(error))
    return checked(Reference(message.uri, **fields) if message.HasField("uri") else Request(message.image, **fields))


def result_to_proto(result: Result) -> result_pb2.Result:
    return result_pb2.Result(**{name: value for name, value in result.to_dict().items() if name != "data"})


def result_from_proto(message: result_pb2.Result) -> Result:
    return msgspec.convert(MessageToDict(message, always_print_fields_with_no_presence=True), Result)


def scene_to_proto(scene: Scene) -> stage_services_pb2.Scene:
    return stage_services_pb2.Scene(
        id=scene.id,
        metadata=scene.metadata,
        decoding=decoding_to_proto(scene.decoding),
        model=scene.model,
        features={"values": scene.features.values.tobytes(), "scales": scene.features.scales.tolist()},
        objects=msgspec.to_builtins(scene.objects),
        attributes=msgspec.to_builtins(scene.attributes),
        picture=scene.picture,
        on_white=scene.on_white,
        previews=scene.previews,
    )


def scene_from_proto(message: stage_services_pb2.Scene) -> Scene | Result:
    ticket = Ticket(id=message.id, metadata=dict(message.metadata), previews=dict(message.previews))
    objects = _objects(message.objects)
    attributes = tuple(Attribute(one.word, one.score) for one in message.attributes)
    try:
        scales = np.array(message.features.scales, np.float32)
        values = np.frombuffer(message.features.values, np.int8).reshape(len(scales), -1)
        numbers = [one.score for one in attributes] + [
            n for one in objects for n in (one.score, *vars(one.box).values())
        ]
        if not (np.abs([*scales, *numbers]) < 1e4).all():
            raise ValueError("a number is out of range")
        ticket = replace(ticket, decoding=_decoding(message.decoding))
    except ValueError as error:
        return ticket.fail(ErrorCode.INVALID_REQUEST, f"the scene is malformed: {error}")
    features = Features(values, scales)
    return Scene(message.model, features, objects, attributes, message.picture, message.on_white, **ticket.ticket())


def outcome_to_proto(item: Scene | Result) -> stage_services_pb2.Outcome:
    if isinstance(item, Result):
        return stage_services_pb2.Outcome(result=result_to_proto(item), previews=item.previews)
    return stage_services_pb2.Outcome(scene=scene_to_proto(item))


def outcome_from_proto(message: stage_services_pb2.Outcome) -> Scene | Result:
    if message.HasField("result"):
        return replace(result_from_proto(message.result), previews=dict(message.previews))
    return scene_from_proto(message.scene)


def with_preview_sides(item: Item | Reference, sides: Sequence[int]) -> Item | Reference:
    return replace(item, previews={min(max(side, 1), MAX_PREVIEW_SIDE): b"" for side in sides[:2]})


def layout_from_proto(message: caption_service_pb2.DescribeLayoutRequest) -> tuple[tuple[Object, ...], Ticket]:
    """Raises `ImageError`."""
    request = caption_service_pb2.CaptionRequest(id=message.id, metadata=message.metadata, decoding=message.decoding)
    if isinstance(ticket := request_from_proto(request), Result):
        ticket.checked()
    assert isinstance(ticket, Ticket)
    return _objects(message.objects[: MAX_OBJECTS + 1]), ticket


def search_from_proto(message: caption_service_pb2.SearchRequest) -> tuple[str | bytes, int]:
    """A description or a picture, and the number of hits. Raises `ImageError`."""
    if message.text and message.HasField("image"):
        raise ImageError(ErrorCode.INVALID_REQUEST, "a search takes a text or an image, and not both")
    return message.image if message.HasField("image") else message.text, message.count or 10


def _objects(messages: Iterable[result_pb2.Object]) -> tuple[Object, ...]:
    return tuple(
        Object(one.label, one.score, Box(one.box.left, one.box.top, one.box.width, one.box.height)) for one in messages
    )


def _decoding(message: result_pb2.Decoding) -> Decoding:
    if unknown := UnknownFieldSet(message):
        raise ValueError(f"this server's release has no decoding option of the number {unknown[0].field_number}")
    return Decoding(**{field.name: value for field, value in message.ListFields()})
