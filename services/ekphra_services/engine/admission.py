"""Bounds what a server holds: calls by their number, and images by the bytes that have arrived."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from ekphra.schema.errors import ErrorCode, ImageError

MAX_HELD_BYTES = 256 * 2**20
UPLOAD_SECONDS = 120  # for a whole request to arrive
SILENT_SECONDS = 20  # between two parts of it
SLOW_SECONDS = 2  # after this, an upload may lose its room to another


def overloaded() -> ImageError:
    return ImageError(ErrorCode.OVERLOADED, "the server is at capacity; try again shortly")


@dataclass(eq=False)
class Upload:
    """A request that is still arriving. It has no place yet, so one that stalls keeps no call out."""

    timeout: asyncio.Timeout
    began: float = field(default_factory=time.monotonic)
    size: int = 0
    dropped: bool = False

    def allow(self, seconds: float) -> None:
        """Set the time that the next part may take, within that of the whole."""
        if not (self.dropped or self.timeout.expired()):
            left = self.began + UPLOAD_SECONDS - time.monotonic()
            self.timeout.reschedule(asyncio.get_running_loop().time() + min(seconds, left))

    def drop(self) -> None:
        self.allow(0)
        self.dropped = True


class Admission:
    """For use on the event loop only."""

    def __init__(self, limit: int) -> None:
        self.limit, self._calls, self._bytes = limit, 0, 0
        self._uploads: list[Upload] = []  # the oldest first
        self._freed = asyncio.Event()

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        """Take a place for a call of this size, or refuse at once."""
        self._check_places()
        self._take(size)
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            self._give_back(size)

    async def room(self, size: int) -> None:
        """Streams wait here, and fill only half of the server, so that they never shut single calls out."""
        while self._calls >= self.limit / 2 or self._bytes + size > MAX_HELD_BYTES / 2:
            self._freed.clear()
            await self._freed.wait()

    @asynccontextmanager
    async def receiving(self) -> AsyncIterator[Upload]:
        """Around the reading of a request, which is stopped with an `ImageError` if it is too slow."""
        self._check_places()
        upload = Upload(asyncio.timeout(UPLOAD_SECONDS))
        self._uploads.append(upload)
        try:
            async with upload.timeout:
                yield upload
        except TimeoutError:
            late = ImageError(ErrorCode.INVALID_REQUEST, "the upload failed: it took too long")
            raise overloaded() if upload.dropped else late from None
        finally:
            self._uploads.remove(upload)
            self._give_back(upload.size)

    def count(self, upload: Upload, size: int) -> None:
        """Count more of an upload's bytes, or refuse it."""
        self._take(size, upload)
        upload.size += size

    def _check_places(self) -> None:
        if self._calls >= self.limit:
            raise overloaded()

    def _take(self, size: int, taker: Upload | None = None) -> None:
        """Slow uploads make way, the largest first. The oldest never does, so that one of them always finishes."""
        while self._bytes + size > MAX_HELD_BYTES:
            late = time.monotonic() - SLOW_SECONDS
            slow = [one for one in self._uploads[1:] if one.size and one.began < late and one is not taker]
            if not slow:
                raise overloaded()
            largest = max(slow, key=lambda one: one.size)
            largest.drop()
            self._bytes, largest.size = self._bytes - largest.size, 0
        self._bytes += size

    def _give_back(self, size: int) -> None:
        self._bytes -= size
        self._freed.set()
