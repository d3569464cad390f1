"""Fetching images by URI, within a deadline, a share of the slots for each host, and a bound on the bytes held."""

import asyncio
import contextlib
import io
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ekphra.images.limits import check_length
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.system.extras import MissingExtraError
from ekphra_services.inputs.http import Http
from ekphra_services.inputs.sources import Sources
from ekphra_services.threads import in_thread

SLOTS, HOST_SLOTS = 128, 32  # fetches at once, in each lane
MAX_WAITING = 256  # for a host that is timing out; more are failed at once
MAX_HELD_BYTES = 128 * 2**20  # and one image more
MIN_RATE = 100_000  # bytes a second
LONGEST_SECONDS = 120
THROTTLED_AFTER = 64  # answers in a row with Retry-After, before it counts for all of a host's URLs
MAX_THROTTLED = 10_000  # hosts that are remembered
CHUNK = 2**18

Origin = tuple[str, ...]  # a scheme, and a host or bucket


@dataclass(frozen=True)
class Lane:
    """A kind of caller. Each has slots of its own, so that retries hold up neither first attempts nor calls."""

    name: str
    seconds: float  # a fetch has this long, and a second more for each MIN_RATE bytes that have come


CALLS, FIRST_ATTEMPTS, RETRIES = Lane("calls", 20), Lane("first attempts", 5), Lane("retries", 20)


@dataclass
class Host:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(HOST_SLOTS))
    users: int = 0
    timing_out: bool = False


class ByteBudget:
    """Counts bytes as they arrive. Past the limit just one download goes on, so that one can always finish."""

    def __init__(self, limit: int = MAX_HELD_BYTES) -> None:
        self._limit, self._held, self._freed = limit, 0, asyncio.Event()
        self._shares: dict[object, int] = {}
        self._exempt: object = None

    def admits(self, holder: object) -> bool:
        if self._held >= self._limit and self._exempt is None:
            self._exempt = holder
        return self._held < self._limit or self._exempt is holder

    async def room(self, holder: object) -> None:
        while not self.admits(holder):
            self._freed.clear()
            await self._freed.wait()

    def take(self, holder: object, size: int) -> None:
        self._held, self._shares[holder] = self._held + size, self._shares.get(holder, 0) + size

    def release(self, holder: object) -> None:
        self._held -= self._shares.pop(holder, 0)
        self._exempt = None if self._exempt is holder else self._exempt
        self._freed.set()


class Fetcher:
    """For use on one event loop."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._http, self._budget = sources, Http(sources.check), ByteBudget()
        self._slots: dict[Lane, asyncio.Semaphore] = {}
        self._hosts: dict[tuple[Lane, Origin], Host] = {}
        self._throttled: dict[Origin, tuple[int, float]] = {}  # answers in a row, and the time that they name

    @contextlib.asynccontextmanager
    async def fetch(self, uri: str, lane: Lane = CALLS, budget: ByteBudget | None = None) -> AsyncIterator[bytes]:
        """One attempt. The bytes count as held until the block ends. Entering it may raise `ImageError`."""
        holder, budget = object(), budget or self._budget
        try:
            yield await self._attempt(uri, lane, budget, holder)
        finally:
            budget.release(holder)

    async def close(self) -> None:
        await self._http.close()

    async def _attempt(self, uri: str, lane: Lane, budget: ByteBudget, holder: object) -> bytes:
        remote = "://" in uri and not uri.lower().startswith("file:")
        place = self._sources.check(uri) if remote else await in_thread(self._sources.check, uri)  # it follows links
        origin = place[:2]
        async with self._slot(lane, origin) as host:
            answers, until = self._throttled.get(origin, (0, 0.0))
            if answers >= THROTTLED_AFTER and (wait := until - time.monotonic()) > 0:
                raise ImageError(ErrorCode.UNAVAILABLE, "the source has asked for a pause", wait)
            wait, timed_out = 0, False
            try:
                return await self._download(await self._open(uri, place), lane, budget, holder)
            except TimeoutError as error:
                timed_out = True
                raise ImageError(ErrorCode.UNAVAILABLE, "the source is too slow") from error
            except MissingExtraError as error:
                raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error
            except ImageError as error:
                wait = error.retry_after
                raise
            finally:
                host.timing_out = timed_out
                self._note_throttling(origin, wait)

    @contextlib.asynccontextmanager
    async def _slot(self, lane: Lane, origin: Origin) -> AsyncIterator[Host]:
        host = self._hosts.setdefault((lane, origin), Host())
        if host.timing_out and host.users >= HOST_SLOTS + MAX_WAITING:
            raise ImageError(ErrorCode.UNAVAILABLE, "the source is too slow")
        host.users += 1
        try:
            async with host.slots, self._slots.setdefault(lane, asyncio.Semaphore(SLOTS)):
                yield host
        finally:
            host.users -= 1
            if not host.users:
                del self._hosts[lane, origin]

    def _note_throttling(self, origin: Origin, wait: float) -> None:
        answers, _ = self._throttled.pop(origin, (0, 0))
        if wait:
            self._throttled[origin] = answers + 1, time.monotonic() + wait
        if len(self._throttled) > MAX_THROTTLED:
            del self._throttled[next(iter(self._throttled))]

    async def _open(self, uri: str, place: tuple[str, ...]) -> AsyncGenerator[bytes, None]:
        """Clients are made here, so that their start doesn't count against a source."""
        scheme, *parts = place
        if scheme == "file":
            return _file_chunks(Path(*parts))
        if scheme == "s3":
            with self._sources.s3.errors():
                return self._s3_chunks(await in_thread(self._sources.s3.client), parts[0], "/".join(parts[1:]))
        self._http.connect()
        return self._http.chunks(uri)

    async def _download(
        self, chunks: AsyncGenerator[bytes, None], lane: Lane, budget: ByteBudget, holder: object
    ) -> bytes:
        clock, parts, size = asyncio.get_running_loop().time, [], 0
        start = clock()
        async with contextlib.aclosing(chunks), asyncio.timeout(lane.seconds) as deadline:
            async for chunk in chunks:
                parts.append(chunk)
                check_length((size := size + len(chunk)) or 1)
                if not budget.admits(holder):  # the wait is ours, and not the source's
                    deadline.reschedule(None)
                    waiting = clock()
                    await budget.room(holder)
                    start += clock() - waiting
                budget.take(holder, len(chunk))
                deadline.reschedule(start + min(lane.seconds + size / MIN_RATE, LONGEST_SECONDS))
        return b"".join(parts)

    async def _s3_chunks(self, client: Any, bucket: str, key: str) -> AsyncGenerator[bytes, None]:
        with self._sources.s3.errors():
            reply = await in_thread(client.get_object, Bucket=bucket, Key=key)
            try:
                check_length(reply["ContentLength"])
                while chunk := await in_thread(reply["Body"].read, CHUNK):
                    yield chunk
            finally:
                with contextlib.suppress(RuntimeError, ValueError, OSError):  # it has been read to its end
                    reply["Body"]._raw_stream.shutdown()  # which ends a read that is under way


async def _file_chunks(path: Path) -> AsyncGenerator[bytes, None]:
    try:
        with await in_thread(_open_file, path) as file:
            while chunk := await in_thread(file.read, 4 * CHUNK):
                yield chunk
    except PermissionError as error:
        raise ImageError(ErrorCode.FORBIDDEN, "the file's permissions forbid reading it") from error
    except OSError as error:
        raise ImageError(ErrorCode.UNREADABLE, f"the file can't be read: {error.strerror}") from error


def _open_file(path: Path) -> io.FileIO:
    """Unbuffered, as closing a buffered file waits for a read that hangs."""
    if not os.path.isfile(path):  # noqa: PTH113  (unlike Path's, it answers for any name)
        raise ImageError(ErrorCode.NOT_FOUND, "no such file")
    check_length(path.stat().st_size)
    return io.FileIO(path)
