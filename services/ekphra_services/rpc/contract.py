"""What both ends of a gRPC call agree on. Methods are looked up in the protos' descriptors."""

from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from ekphra.images.limits import MAX_BYTES
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra_services.security import Security
from ekphra_services.v1 import caption_service_pb2, stage_services_pb2

CAPTION_SERVICE = caption_service_pb2.DESCRIPTOR.services_by_name["CaptionService"]
STAGE_METHODS: dict[str, MethodDescriptor] = {
    stage: stage_services_pb2.DESCRIPTOR.services_by_name[f"{service}Service"].methods[0]
    for stage, service in {
        "encoder": "Encoder",
        "detector": "Detector",
        "attributes": "Attribute",
        "decoder": "Decoder",
    }.items()
}

ERROR_TRAILER = "ekphra-error"
SIZE_HEADER = "ekphra-bytes"  # a caller that says how large its message is needn't wait for a turn to send it
MESSAGE_LIMIT = ("grpc.max_receive_message_length", MAX_BYTES + 2**20)
STATUSES = {  # the rest are INVALID_ARGUMENT
    ErrorCode.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    ErrorCode.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    ErrorCode.MODEL_MISMATCH: grpc.StatusCode.FAILED_PRECONDITION,
    ErrorCode.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    ErrorCode.UNREADABLE: grpc.StatusCode.UNAVAILABLE,
    ErrorCode.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    ErrorCode.INTERNAL: grpc.StatusCode.INTERNAL,
}


def call_shape(method: MethodDescriptor) -> str:
    return "_".join("stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming))


def open_channel(address: str, security: Security, tls: bool) -> Any:
    """Calls take turns over all the addresses that the name resolves to, which is looked up again on reconnecting."""
    options = [
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.dns_min_time_between_resolutions_ms", 5000),
    ]
    if not (tls or security.ca or security.cert):
        return grpc.aio.insecure_channel(address, options)
    files = (path and path.read_bytes() for path in (security.ca, security.key, security.cert))
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*files), options)


def stub(channel: Any, method: MethodDescriptor) -> Any:
    return getattr(channel, call_shape(method))(
        f"/{method.containing_service.full_name}/{method.name}",
        request_serializer=GetMessageClass(method.input_type).SerializeToString,
        response_deserializer=GetMessageClass(method.output_type).FromString,
    )


def call_metadata(security: Security, message: Any, **more: str) -> tuple[tuple[str, str], ...]:
    token = {"authorization": f"Bearer {security.token}"} if security.token else {}
    return tuple((token | {SIZE_HEADER: str(message.ByteSize())} | more).items())


def image_error(error: Any) -> ImageError | None:
    """What a failed call says about its image, if that is why it failed."""
    code = dict(iter(error.trailing_metadata() or ())).get(ERROR_TRAILER)
    return ImageError(ErrorCode(code), error.details()) if code else None
