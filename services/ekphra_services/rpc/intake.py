"""Reads gRPC messages within a bound on memory.

gRPC hands a message over only once it is whole, so its bytes can't be counted as they arrive. But until a message is
asked for, flow control holds its sender back. So those that may be large are asked for a few at a time.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import grpc

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine import admission as limits
from ekphra_services.engine.admission import Admission
from ekphra_services.rpc.contract import SIZE_HEADER

SMALL_BYTES = 8 * 2**20  # a message that is expected to be no larger needs no turn
UNASKED_BYTES = 2**18  # what a caller may send of a message that hasn't been asked for
FLOW_CONTROL = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", UNASKED_BYTES)]


@dataclass(eq=False)
class Turn:
    lose: Callable[[], None]
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    overdue: bool = False
    arrived: bool = False


class Turns:
    """The latest holder loses its turn if it is slow while others wait, so senders that stall keep nobody out."""

    def __init__(self, count: int) -> None:
        self._count, self._holders, self._waiting = count, list[Turn](), deque[Turn]()

    @asynccontextmanager
    async def take(self, lose: Callable[[], None] = lambda: None, again: bool = False) -> AsyncIterator[Turn]:
        """A newcomer goes first, as those that wait may all be stalled. Whoever comes `again` goes last."""
        turn, timer = Turn(lose), None
        self._waiting.insert(len(self._waiting) if again else 0, turn)
        try:
            self._advance()
            await turn.granted.wait()
            timer = asyncio.get_running_loop().call_later(limits.SLOW_SECONDS, self._expire, turn)
            yield turn
        finally:
            if timer:
                timer.cancel()
            for turns in (self._holders, self._waiting):
                if turn in turns:
                    turns.remove(turn)
            self._advance()

    def _expire(self, turn: Turn) -> None:
        turn.overdue = True
        self._advance()

    def _advance(self) -> None:
        while self._waiting:
            if len(self._holders) == self._count:
                if self._holders[-1].arrived or not self._holders[-1].overdue:
                    return
                self._holders.pop().lose()
            self._holders.append(self._waiting.popleft())
            self._holders[-1].granted.set()


class Intake:
    def __init__(self, admission: Admission) -> None:
        self._admission, self._calls, self._streams = admission, Turns(2), Turns(1)

    async def message(self, context: Any) -> Any:
        """A call's one message, or an `ImageError`."""
        stated = dict(context.invocation_metadata()).get(SIZE_HEADER, "")
        small = stated.isdecimal() and len(stated) < 10 and int(stated) <= SMALL_BYTES
        async with self._admission.receiving() as upload, nullcontext() if small else self._calls.take(upload.drop):
            self._admission.count(upload, int(stated) if small else 0)
            message = await context.read()
        if message is grpc.aio.EOF:
            raise ImageError(ErrorCode.INVALID_REQUEST, "the call has no message")
        return message

    async def requests(self, context: Any) -> AsyncIterator[Request | wire.Reference | Result]:
        """A stream's, each once the server has room for it. A stream that is quiet only gives up its turn."""
        size = None
        while True:
            small = size is not None and size <= SMALL_BYTES
            async with nullcontext() if small else self._streams.take(again=size is not None) as turn:
                if (message := await context.read()) is grpc.aio.EOF:
                    return
                if turn:
                    turn.arrived = True
                item = wire.request_from_proto(message.request)
                del message  # the item has a copy of the image
                await self._admission.room(size := wire.size(item))
            yield item
            del item
