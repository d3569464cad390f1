"""The methods of the gRPC services. Each reads, runs and replies; an `ImageError` becomes the call's status."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from ekphra.images.limits import MAX_BYTES, MAX_PIXELS
from ekphra.schema.items import Item, Scene
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.kafka.gateway import KafkaGateway
from ekphra_services.rpc.contract import STAGE_METHODS
from ekphra_services.rpc.intake import Intake
from ekphra_services.v1 import caption_service_pb2 as api


class CaptionService:
    def __init__(self, engine: Engine, intake: Intake, gateway: KafkaGateway | None) -> None:
        self._engine, self._intake, self._gateway = engine, intake, gateway

    async def Caption(self, context: Any) -> api.CaptionResponse:
        item = wire.request_from_proto(await self._intake.message(context))
        with self._engine.admission.hold(wire.size(item)):
            result = await self._engine.caption(item, "grpc", Priority.CALL)
        return api.CaptionResponse(result=wire.result_to_proto(result.checked()))

    async def CaptionStream(self, context: Any) -> AsyncIterator[api.CaptionStreamResponse]:
        admission = self._engine.admission
        in_order = not self._engine.larger  # with one, a slow image would hold up the rest
        window = asyncio.Semaphore(4 * self._engine.slots if in_order else admission.limit // 2)
        started: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()
        running: set[asyncio.Task[Any]] = set()

        def release(place: ExitStack, task: asyncio.Task[Result]) -> None:
            place.close()
            running.discard(task)
            if not in_order:
                started.put_nowait(task)

        async def read() -> None:
            try:
                async for item in self._intake.requests(context):
                    place = ExitStack()
                    place.enter_context(admission.hold(wire.size(item)))
                    running.add(task := asyncio.create_task(self._engine.caption(item, "grpc", Priority.STREAM)))
                    task.add_done_callback(partial(release, place))
                    del item  # or it would be kept, uncounted, until the next one comes
                    if in_order:
                        started.put_nowait(task)
                    await window.acquire()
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

    async def Submit(self, context: Any) -> api.SubmitResponse:
        gateway = await self._kafka(context)
        item = wire.request_from_proto((await self._intake.message(context)).request, fallback_id=uuid.uuid4().hex)
        item = wire.with_defaults(item, self._engine.defaults)
        if isinstance(item, Result):
            item.checked()
        else:
            if isinstance(item, wire.Reference):
                self._engine.sources.check(item.uri)  # the workers may allow more than this server's callers
            with self._engine.admission.hold(wire.size(item)):
                await gateway.submit(item)
        return api.SubmitResponse(id=item.id)

    async def WatchResults(self, context: Any) -> AsyncIterator[api.WatchResultsResponse]:
        message: api.WatchResultsRequest = await self._intake.message(context)
        async for result, cursor in (await self._kafka(context)).watch(message.cursor):
            if result.id.startswith(message.id_prefix):
                yield api.WatchResultsResponse(result=wire.result_to_proto(result), cursor=cursor)

    async def DescribeLayout(self, context: Any) -> api.DescribeLayoutResponse:
        objects, ticket = wire.layout_from_proto(await self._intake.message(context))
        with self._engine.admission.hold(0):
            result = await self._engine.describe(objects, ticket, "grpc")
        return api.DescribeLayoutResponse(result=wire.result_to_proto(result.checked()))

    async def Search(self, context: Any) -> api.SearchResponse:
        if not self._engine.store:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "this server was started without --store")
        hits = await self._engine.search(*wire.search_from_proto(await self._intake.message(context)))
        return api.SearchResponse(hits=[vars(hit) | {"result": wire.result_to_proto(hit.result)} for hit in hits])

    async def GetInfo(self, context: Any) -> api.GetInfoResponse:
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

    def __init__(self, engine: Engine, intake: Intake, name: str) -> None:
        self._engine, self._intake, self._name = engine, intake, name
        self._response: Any = GetMessageClass(STAGE_METHODS[name].output_type)

    async def __call__(self, context: Any) -> Any:
        item = self._parse(await self._intake.message(context))
        with self._engine.admission.hold(wire.size(item)):
            outcome = await self._engine.run(item, [self._name], Priority.CALL)
        assert isinstance(outcome, Scene | Result)
        return self._response(outcome=wire.outcome_to_proto(outcome))

    def _parse(self, message: Any) -> Item | wire.Reference:
        if self._name == "encoder":
            return wire.with_preview_sides(wire.request_from_proto(message.input), message.preview_sides)
        return wire.scene_from_proto(message.input)
