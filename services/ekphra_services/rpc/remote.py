"""A stage that another process hosts."""

import logging
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Request, Scene
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine.batcher import Priority
from ekphra_services.rpc.contract import STAGE_METHODS, call_metadata, image_error, open_channel, stub
from ekphra_services.security import Security
from ekphra_services.telemetry import trace_headers

TIMEOUT = 60  # seconds; a caller that gives up sooner cancels the call

log = logging.getLogger(__name__)


class RemoteStage:
    def __init__(self, name: str, address: str, security: Security) -> None:
        self._name, self._security = name, security
        self._call = stub(open_channel(address, security, tls=False), STAGE_METHODS[name])
        self._request: Any = GetMessageClass(STAGE_METHODS[name].input_type)

    async def __call__(self, item: Request | Scene, priority: Priority) -> Scene | Result:
        if isinstance(item, Scene):
            message = self._request(input=wire.scene_to_proto(item))
        else:
            message = self._request(input=wire.request_to_proto(item), preview_sides=item.previews)
        metadata = call_metadata(self._security, message, **trace_headers())
        try:
            response = await self._call(message, metadata=metadata, timeout=TIMEOUT)
        except grpc.aio.AioRpcError as error:
            if refusal := image_error(error):
                return item.fail(refusal.code, refusal.message)
            log.warning("The %s can't be called: %s", self._name, error.details())
            return item.fail(ErrorCode.UNAVAILABLE, f"the {self._name} can't be called: {error.code().name}")
        return wire.outcome_from_proto(response.outcome)
