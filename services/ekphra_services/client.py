"""Calling a server from Python, in the shape of `ekphra.Captioner`."""

import asyncio
import os
import random
import threading
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
import msgspec
from PIL import Image

from ekphra.describer import read_layout
from ekphra.images.decode import check_length, read_file, square_png
from ekphra.requests import as_request, as_requests
from ekphra.schema.errors import ImageError
from ekphra.schema.items import Request, Source
from ekphra.schema.options import Decoding
from ekphra.schema.results import Hit, Result
from ekphra_services import wire
from ekphra_services.rpc.contract import CAPTION_SERVICE, call_metadata, image_error, open_channel, stub
from ekphra_services.security import Security
from ekphra_services.v1 import caption_service_pb2 as api

Value = TypeVar("Value")
FilePath = str | os.PathLike[str]


class AsyncClient:
    """Calls are retried while the server is busy or away, for up to `timeout` seconds each.

    A bad image raises `ImageError`, as in process. Other failures raise `grpc.RpcError`.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: bool = False,
        ca: FilePath | None = None,
        cert: FilePath | None = None,
        key: FilePath | None = None,
        timeout: float = 60,
        concurrency: int = 16,
    ) -> None:
        security = Security(token, *(Path(file) if file else None for file in (cert, key, ca)))
        self._channel = open_channel(address, security, tls)
        self._stubs = {method.name: stub(self._channel, method) for method in CAPTION_SERVICE.methods}
        self._metadata, self._timeout, self._concurrency = call_metadata(security), timeout, concurrency
        self._side = 0

    async def caption(self, image: Source | Request, **decoding: Any) -> Result:
        """A string with :// in it is a URI for the server to fetch."""
        return await self._caption(await self._message(as_request(image, "", Decoding(**decoding))))

    async def caption_many(self, images: Source | Iterable[Source | Request], **decoding: Any) -> AsyncIterator[Result]:
        """Lazily and in order. Each image is a call of its own, so that they spread over all replicas."""
        requests = as_requests(images, Decoding(**decoding))
        running: deque[asyncio.Future[Result]] = deque()
        try:
            for request in requests:
                running.append(await self._start(request))
                while running and (len(running) >= self._concurrency or running[0].done()):
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for task in running:
                task.cancel()

    async def describe(self, layout: Any, **decoding: Any) -> Result:
        objects, options = msgspec.to_builtins(read_layout(layout)), wire.decoding_to_proto(Decoding(**decoding))
        response = await self._call("DescribeLayout", api.DescribeLayoutRequest(objects=objects, decoding=options))
        return wire.result_from_proto(response.result)

    async def submit(self, image: Source | Request, **decoding: Any) -> str:
        """Queue an image on the server's Kafka, and return the id that its result will have."""
        request = as_request(image, os.urandom(16).hex(), Decoding(**decoding))  # a retry must keep the id
        return (await self._call("Submit", api.SubmitRequest(request=await self._message(request)))).id

    async def watch_results(self, cursor: str = "", id_prefix: str = "") -> AsyncIterator[tuple[Result, str]]:
        """Results for ever, each with the cursor that resumes after it. It reconnects by itself."""
        while True:
            request = api.WatchResultsRequest(cursor=cursor, id_prefix=id_prefix)
            call = self._stubs["WatchResults"](request, metadata=self._metadata, wait_for_ready=True)
            try:
                async for response in call:
                    yield wire.result_from_proto(response.result), (cursor := response.cursor)
            except grpc.aio.AioRpcError as error:
                if not _passing(error):
                    raise
                await asyncio.sleep(1)
            finally:
                call.cancel()

    async def search(self, text: str, count: int = 10) -> list[Hit]:
        response = await self._call("Search", api.SearchRequest(text=text, count=count))
        return [Hit(wire.result_from_proto(hit.result), hit.score, hit.thumbnail) for hit in response.hits]

    async def info(self) -> api.GetInfoResponse:
        return await self._call("GetInfo", api.GetInfoRequest())

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _start(self, request: Request) -> asyncio.Future[Result]:
        """Read the image now, as the caller may then close or reuse it, and leave the call running."""
        reading = asyncio.create_task(self._message(request))
        await asyncio.wait([reading])

        async def outcome() -> Result:
            try:
                return await self._caption(reading.result())
            except ImageError as error:
                return request.fail(error.code, error.message)

        return asyncio.create_task(outcome())

    async def _caption(self, message: api.CaptionRequest) -> Result:
        return wire.result_from_proto((await self._call("Caption", message)).result)

    async def _message(self, request: Request) -> api.CaptionRequest:
        image = request.image
        if isinstance(image, str) and "://" in image:
            return wire.request_to_proto(wire.Reference(image, **request.ticket()))
        if isinstance(image, Image.Image):
            self._side = self._side or (await self.info()).image_side
            image = await asyncio.to_thread(square_png, image, self._side)
        elif isinstance(image, str | os.PathLike):
            image = await asyncio.to_thread(read_file, Path(image))
        check_length(len(image))
        return wire.request_to_proto(replace(request, image=bytes(image)))

    async def _call(self, method: str, message: Any) -> Any:
        clock, delay = asyncio.get_running_loop().time, 0.05
        deadline = clock() + self._timeout
        while True:
            try:
                return await self._stubs[method](message, metadata=self._metadata, timeout=deadline - clock())
            except grpc.aio.AioRpcError as error:
                if not _passing(error) or clock() + 2 * delay > deadline:
                    raise image_error(error) or error from None
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, 2)


def _passing(error: Any) -> bool:
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Client:
    """`AsyncClient` for ordinary code, with the same arguments. It is safe to share between threads."""

    def __init__(self, address: str = "127.0.0.1:50051", **options: Any) -> None:
        async def connect() -> AsyncClient:
            return AsyncClient(address, **options)

        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="ekphra-client", daemon=True).start()
        self._client = self._wait(connect())

    def caption(self, image: Source | Request, **decoding: Any) -> Result:
        return self._wait(self._client.caption(image, **decoding))

    def caption_many(self, images: Source | Iterable[Source | Request], **decoding: Any) -> Iterator[Result]:
        return self._each(self._client.caption_many(images, **decoding))

    def describe(self, layout: Any, **decoding: Any) -> Result:
        return self._wait(self._client.describe(layout, **decoding))

    def submit(self, image: Source | Request, **decoding: Any) -> str:
        return self._wait(self._client.submit(image, **decoding))

    def watch_results(self, cursor: str = "", id_prefix: str = "") -> Iterator[tuple[Result, str]]:
        return self._each(self._client.watch_results(cursor, id_prefix))

    def search(self, text: str, count: int = 10) -> list[Hit]:
        return self._wait(self._client.search(text, count))

    def info(self) -> api.GetInfoResponse:
        return self._wait(self._client.info())

    def close(self) -> None:
        self._wait(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait(self, work: Coroutine[Any, Any, Value]) -> Value:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def _each(self, items: AsyncIterator[Value]) -> Iterator[Value]:
        async def step() -> Value | None:
            return await anext(items, None)

        while (item := self._wait(step())) is not None:
            yield item
