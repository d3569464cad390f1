"""The methods of the gRPC services. Each parses, runs and replies; an `ImageError` becomes the call's status."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from ekphra.images.decode import MAX_BYTES, MAX_PIXELS
from ekphra.schema.items import Request
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.rpc.contract import STAGE_METHODS
from ekphra_services.v1 import caption_service_pb2 as api


class CaptionService:
    def __init__(self, engine: Engine, defaults: Decoding, gateway: KafkaGateway | None) -> None:
        self._engine, self._defaults, self._gateway = engine, defaults, gateway

    async def Caption(self, message: api.CaptionRequest, context: Any) -> api.CaptionResponse:
        item = wire.with_defaults(wire.request_from_proto(message), self._defaults)
        with self._engine.admission.hold(_size(item)):
            result = await self._engine.caption(item, "grpc", Priority.CALL)
        return api.CaptionResponse(result=wire.result_to_proto(result.checked()))

    async def CaptionStream(
        self, messages: AsyncIterator[api.CaptionStreamRequest], context: Any
    ) -> AsyncIterator[api.CaptionStreamResponse]:
        admission = self._engine.admission
        in_order = not self._engine.larger  # with one, a slow image would hold up the rest
        window = asyncio.Semaphore(4 * self._engine.slots if in_order else admission.limit // 2 + 1)
        started: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()
        running: set[asyncio.Task[Any]] = set()

        def release(place: ExitStack, task: asyncio.Task[Result]) -> None:
            place.close()
            running.discard(task)
            if not in_order:
                started.put_nowait(task)

        async def read() -> None:
            try:
                async for message in messages:
                    item = wire.with_defaults(wire.request_from_proto(message.request), self._defaults)
                    await window.acquire()
                    await admission.room(_size(item))
                    place = ExitStack()
                    place.enter_context(admission.hold(_size(item)))
                    running.add(task := asyncio.create_task(self._engine.caption(item, "grpc", Priority.STREAM)))
                    task.add_done_callback(partial(release, place))
                    if in_order:
                        started.put_nowait(task)
                if running:
                    await asyncio.wait(running)
            finally:
                started.put_nowait(None)

        reader = asyncio.create_task(read())
        try:
            while task := await started.get():
                yield api.CaptionStreamResponse(result=wire.result_to_proto(await task))
                window.release()
            await reader
        finally:
            for unfinished in (reader, *running):
                unfinished.cancel()

    async def Submit(self, message: api.SubmitRequest, context: Any) -> api.SubmitResponse:
        gateway = await self._kafka(context)
        item = wire.request_from_proto(message.request, fallback_id=uuid.uuid4().hex)
        item = wire.with_defaults(item, self._defaults)
        if isinstance(item, Result):
            item.checked()
        else:
            if isinstance(item, wire.Reference):
                self._engine.sources.check(item.uri)  # the workers may allow more than this server's callers
            with self._engine.admission.hold(_size(item)):
                await gateway.submit(item)
        return api.SubmitResponse(id=item.id)

    async def WatchResults(
        self, message: api.WatchResultsRequest, context: Any
    ) -> AsyncIterator[api.WatchResultsResponse]:
        async for result, cursor in (await self._kafka(context)).watch(message.cursor):
            if result.id.startswith(message.id_prefix):
                yield api.WatchResultsResponse(result=wire.result_to_proto(result), cursor=cursor)

    async def DescribeLayout(self, message: api.DescribeLayoutRequest, context: Any) -> api.DescribeLayoutResponse:
        with self._engine.admission.hold(0):
            objects, ticket = wire.layout_from_proto(message)
            ticket = replace(ticket, decoding=ticket.decoding.over(self._defaults))
            result = await self._engine.describe(objects, ticket, "grpc")
        return api.DescribeLayoutResponse(result=wire.result_to_proto(result.checked()))

    async def Search(self, message: api.SearchRequest, context: Any) -> api.SearchResponse:
        if not self._engine.store:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "this server was started without --store")
        hits = await self._engine.search(message.text, message.count or 10)
        return api.SearchResponse(hits=[vars(hit) | {"result": wire.result_to_proto(hit.result)} for hit in hits])

    async def GetInfo(self, message: api.GetInfoRequest, context: Any) -> api.GetInfoResponse:
        return api.GetInfoResponse(
            version=version("ekphra"),
            model=self._engine.model.id,
            stages=self._engine.stages,
            labels=self._engine.model.vocabulary.labels,
            max_image_bytes=MAX_BYTES,
            max_image_pixels=MAX_PIXELS,
            image_side=self._engine.model.config.side,
        )

    async def _kafka(self, context: Any) -> KafkaGateway:
        if not self._gateway:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "this server was started without --kafka")
        assert self._gateway
        return self._gateway


class StageService:
    """The one method of a stage's own service. A failure of the item is its outcome, not a status."""

    def __init__(self, engine: Engine, defaults: Decoding, name: str) -> None:
        self._engine, self._defaults, self._name = engine, defaults, name
        self._response: Any = GetMessageClass(STAGE_METHODS[name].output_type)

    async def __call__(self, message: Any, context: Any) -> Any:
        item = (wire.request_from_proto if self._name == "encoder" else wire.scene_from_proto)(message.input)
        if self._name == "encoder":
            item = wire.with_preview_sides(item, message.preview_sides)
        item = wire.with_defaults(item, self._defaults)
        with self._engine.admission.hold(_size(item)):
            outcome = await self._engine.run(await self._engine.fetch(item), [self._name], Priority.CALL)
        assert not isinstance(outcome, Request)
        return self._response(outcome=wire.outcome_to_proto(outcome))


def _size(item: object) -> int:
    return len(item.image) if isinstance(item, Request) and isinstance(item.image, bytes) else 0
