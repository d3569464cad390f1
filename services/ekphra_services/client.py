"""Calling a server from Python, in the shape of `ekphra.Captioner`."""

import asyncio
import itertools
import os
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
import msgspec
from PIL import Image

from ekphra.describer import read_layout
from ekphra.images.decode import square_png
from ekphra.images.limits import check_length, read_file
from ekphra.requests import AnyImage, as_request, as_requests
from ekphra.schema.errors import ImageError
from ekphra.schema.items import Request, Source
from ekphra.schema.options import Decoding
from ekphra.schema.results import Hit, Result
from ekphra_services import wire
from ekphra_services.engine.failures import OUTAGE, Schedule, retry
from ekphra_services.rpc.contract import CAPTION_SERVICE, call_metadata, image_error, open_channel, stub
from ekphra_services.security import Security
from ekphra_services.v1 import caption_service_pb2 as api

RETRY_SECONDS, CALL_SECONDS = 60, 600  # with no `timeout`; a larger model can need minutes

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
        timeout: float | None = None,
        concurrency: int = 16,
    ) -> None:
        security = Security(token, *(Path(file) if file else None for file in (cert, key, ca)))
        self._channel = open_channel(address, security, tls)
        self._stubs = {method.name: stub(self._channel, method) for method in CAPTION_SERVICE.methods}
        self._security, self._concurrency, self._side = security, concurrency, 0
        self._retries, self._timeout = Schedule(0.05, 2, 0.9 * (timeout or RETRY_SECONDS)), timeout or CALL_SECONDS

    async def caption(self, image: AnyImage, **decoding: Any) -> Result:
        """A string with :// in it is a URI for the server to fetch."""
        request = as_request(image, "", Decoding(**decoding))
        return await self._caption(request, await self._message(request))

    async def caption_many(
        self, images: AnyImage | Iterable[AnyImage] | AsyncIterable[AnyImage], **decoding: Any
    ) -> AsyncIterator[Result]:
        """Lazily and in order. Each image is a call of its own, so that they spread over all replicas."""
        requests = _requests(images, Decoding(**decoding))
        started: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()
        window = asyncio.Semaphore(max(self._concurrency - 1, 0))

        async def start_all() -> None:  # apart from the results, which must not wait for a source that is quiet
            try:
                async for request in requests:
                    started.put_nowait(await self._start(request))
                    await window.acquire()
            finally:
                started.put_nowait(None)

        starter = asyncio.create_task(start_all())
        try:
            while task := await started.get():
                yield await task
                window.release()
            await starter
        finally:
            starter.cancel()
            while not started.empty():
                (started.get_nowait() or starter).cancel()

    async def describe(self, layout: Any, **decoding: Any) -> Result:
        objects, options = msgspec.to_builtins(read_layout(layout)), wire.decoding_to_proto(Decoding(**decoding))
        response = await self._call("DescribeLayout", api.DescribeLayoutRequest(objects=objects, decoding=options))
        return wire.result_from_proto(response.result)

    async def submit(self, image: AnyImage, **decoding: Any) -> str:
        """Queue an image on the server's Kafka, and return the id that its result will have."""
        request = as_request(image, os.urandom(16).hex(), Decoding(**decoding))  # a retry must keep the id
        return (await self._call("Submit", api.SubmitRequest(request=await self._message(request)))).id

    async def watch_results(self, cursor: str = "", id_prefix: str = "") -> AsyncIterator[tuple[Result, str]]:
        """Results for ever, each with the cursor that resumes after it. It reconnects by itself."""
        while True:
            request = api.WatchResultsRequest(cursor=cursor, id_prefix=id_prefix)
            call = self._stubs["WatchResults"](
                request, metadata=call_metadata(self._security, request), wait_for_ready=True
            )
            try:
                async for response in call:
                    yield wire.result_from_proto(response.result), (cursor := response.cursor)
            except grpc.aio.AioRpcError as error:
                if not _passing(error):
                    raise
                await asyncio.sleep(OUTAGE.delay(1) or 0)
            finally:
                call.cancel()

    async def search(self, text: Source, count: int = 10) -> list[Hit]:
        """A string is a description. Bytes, a `Path` or a PIL image are a picture to find the likes of."""
        query: dict[str, Any] = {"text": text} if isinstance(text, str) else {"image": await self._bytes(text)}
        response = await self._call("Search", api.SearchRequest(count=count, **query))
        return [Hit(wire.result_from_proto(hit.result), hit.score, hit.thumbnail) for hit in response.hits]

    async def info(self) -> api.GetInfoResponse:
        return await self._call("GetInfo", api.GetInfoRequest())

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _start(self, request: Request) -> asyncio.Task[Result]:
        """Read the image now, as the caller may then close or reuse it, and leave the call running."""
        reading = asyncio.create_task(self._message(request))
        await asyncio.wait([reading])

        async def outcome() -> Result:
            try:
                return await self._caption(request, reading.result())
            except ImageError as error:
                return request.fail(error.code, error.message)

        return asyncio.create_task(outcome())

    async def _caption(self, request: Request, message: api.CaptionRequest) -> Result:
        result = wire.result_from_proto((await self._call("Caption", message)).result)
        return replace(result, id=request.id, metadata=request.metadata)  # in the caller's own types

    async def _message(self, request: Request) -> api.CaptionRequest:
        metadata = {str(name): str(value) for name, value in request.metadata.items()}
        request = replace(request, id=str(request.id), metadata=metadata)
        if isinstance(request.image, str) and "://" in request.image:
            return wire.request_to_proto(wire.Reference(request.image, **request.ticket()))
        return wire.request_to_proto(replace(request, image=await self._bytes(request.image)))

    async def _bytes(self, image: Source) -> bytes:
        if isinstance(image, ImageError):
            raise image
        if isinstance(image, Image.Image):
            self._side = self._side or (await self.info()).image_side
            image = await asyncio.to_thread(square_png, image, self._side)
        elif isinstance(image, str | os.PathLike):
            image = await asyncio.to_thread(read_file, Path(image))
        check_length(len(image))
        return bytes(image)

    async def _call(self, method: str, message: Any) -> Any:
        deadline, metadata = time.monotonic() + self._timeout, call_metadata(self._security, message)

        async def attempt() -> Any:
            left = max(deadline - time.monotonic(), min(self._timeout, 2))  # the last try needs time to be answered
            return await self._stubs[method](message, metadata=metadata, timeout=left)

        try:
            return await retry(attempt, _passing, self._retries)
        except grpc.aio.AioRpcError as error:
            raise image_error(error) or error from None


async def _requests(images: Any, decoding: Decoding) -> AsyncIterator[Request]:
    if not isinstance(images, AsyncIterable):
        for request in as_requests(images, decoding):
            yield request
        return
    places = itertools.count()
    async for image in images:
        for request in as_requests([image], decoding):
            named, place = isinstance(image, Request) or isinstance(request.image, str | os.PathLike), next(places)
            yield request if named else replace(request, id=str(place))


def _passing(error: Any) -> bool:
    codes = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED
    return isinstance(error, grpc.aio.AioRpcError) and error.code() in codes


class Client:
    """`AsyncClient` for ordinary code, with the same arguments. It is safe to share between threads."""

    def __init__(self, address: str = "127.0.0.1:50051", **options: Any) -> None:
        async def connect() -> AsyncClient:
            return AsyncClient(address, **options)

        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="ekphra-client", daemon=True).start()
        self._client = self._wait(connect())

    def caption(self, image: AnyImage, **decoding: Any) -> Result:
        return self._wait(self._client.caption(image, **decoding))

    def caption_many(self, images: AnyImage | Iterable[AnyImage], **decoding: Any) -> Iterator[Result]:
        return self._each(self._client.caption_many(images, **decoding))

    def describe(self, layout: Any, **decoding: Any) -> Result:
        return self._wait(self._client.describe(layout, **decoding))

    def submit(self, image: AnyImage, **decoding: Any) -> str:
        return self._wait(self._client.submit(image, **decoding))

    def watch_results(self, cursor: str = "", id_prefix: str = "") -> Iterator[tuple[Result, str]]:
        return self._each(self._client.watch_results(cursor, id_prefix))

    def search(self, text: Source, count: int = 10) -> list[Hit]:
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
