"""Bounds the calls that a server holds, by number and by bytes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from ekphra.schema.errors import ErrorCode, ImageError

MAX_HELD_BYTES = 256 * 2**20


class Admission:
    """For use on the event loop only."""

    def __init__(self, limit: int) -> None:
        self.limit, self._calls, self._bytes = limit, 0, 0
        self._freed = asyncio.Event()

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        """Take a place, or refuse at once."""
        if not self._fits(size, share=1):
            raise ImageError(ErrorCode.OVERLOADED, "the server is at capacity; try again shortly")
        self._calls, self._bytes = self._calls + 1, self._bytes + size
        try:
            yield
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - size
            self._freed.set()

    async def room(self, size: int) -> None:
        """Streams wait here, and fill only half the places, so that they never shut single calls out."""
        while not self._fits(size, share=0.5):
            self._freed.clear()
            await self._freed.wait()

    def _fits(self, size: int, share: float) -> bool:
        return self._calls < share * self.limit and self._bytes + size <= share * MAX_HELD_BYTES
