"""The caller's side of Kafka: putting requests in, and taking results out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from kafka.errors import KafkaError

from ekphra.images.decode import square_png
from ekphra.images.limits import check_length
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request
from ekphra.schema.results import Result
from ekphra_services.inputs.sources import Sources
from ekphra_services.kafka import admin, records
from ekphra_services.kafka.producer import TOO_LARGE, Producer
from ekphra_services.kafka.reader import Reader, read_cursor
from ekphra_services.kafka.settings import MAX_RECORD_BYTES, Route
from ekphra_services.telemetry import trace_headers
from ekphra_services.threads import SerialThread, in_thread
from ekphra_services.wire import Reference

MAX_WATCHERS = 32


class KafkaGateway:
    def __init__(self, route: Route, producer: Producer, spill: str | None, side: int) -> None:
        self._route, self._producer, self._spill, self._side = route, producer, spill, side
        self._sources, self._watchers, self._stopping = Sources(), 0, False
        self._preparing, self._prepared = asyncio.Lock(), False

    async def submit(self, item: Request | Reference) -> None:
        """Return once Kafka has the request, or raise `ImageError`."""
        size = len(item.image) if isinstance(item, Request) and isinstance(item.image, bytes) else 1
        check_length(size)
        try:
            await self.prepare()
            if size < MAX_RECORD_BYTES:
                with contextlib.suppress(*TOO_LARGE):  # the topic may have a lower limit than ours
                    return await self._send(item)
            await self._send(await asyncio.to_thread(self._shrink, item))
        except TOO_LARGE as error:
            raise ImageError(ErrorCode.TOO_LARGE, "the topic's limit is too low for even a reduced image") from error
        except KafkaError as error:
            self._prepared = False  # the topic may have been deleted
            raise ImageError(ErrorCode.UNAVAILABLE, f"Kafka didn't take the request: {error!r}") from error

    async def watch(self, cursor: str) -> AsyncIterator[tuple[Result, str]]:
        """Results for ever, each with the cursor that resumes after it."""
        try:
            places = read_cursor(cursor)
        except ValueError as error:
            raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error
        if self._watchers >= MAX_WATCHERS:
            raise ImageError(ErrorCode.OVERLOADED, f"{MAX_WATCHERS} callers are watching already")
        self._watchers += 1
        thread, readers = SerialThread("watch"), contextlib.ExitStack()
        try:
            reader = await thread.call(lambda: readers.enter_context(contextlib.closing(self._open_results(places))))
            while not self._stopping:
                for result, record in records.read_results(await thread.call(reader.poll)):
                    yield result, reader.cursor_after(record)
            raise ImageError(ErrorCode.UNAVAILABLE, "the server is stopping: resume from the last cursor")
        except KafkaError as error:
            raise ImageError(ErrorCode.UNAVAILABLE, f"the results can't be read: {error!r}") from error
        finally:
            self._watchers -= 1
            thread.close(readers.close)

    def stop_watching(self) -> None:
        self._stopping = True

    async def prepare(self) -> None:
        async with self._preparing:
            if not self._prepared:
                await in_thread(self._ensure_topics)
                self._prepared = True

    def _ensure_topics(self) -> None:
        route = self._route
        admin.ensure_topics(route.cluster, {route.requests: admin.REQUESTS, route.results: admin.RESULTS})

    def _open_results(self, places: dict[int, int]) -> Reader:
        self._ensure_topics()
        return Reader(self._route.cluster, self._route.results, places)

    async def _send(self, item: Request | Reference) -> None:
        await self._producer.send(self._route.requests, records.request_record(item).with_headers(trace_headers()))

    def _shrink(self, item: Request | Reference) -> Request | Reference:
        if isinstance(item, Reference):
            return item
        assert isinstance(item.image, bytes)
        if self._spill:
            return Reference(self._sources.store(self._spill, item.image), **item.ticket())
        return replace(item, image=square_png(item.image, self._side))
