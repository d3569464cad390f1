"""Fetching the URIs that a user named, from ordinary code: ahead of their use, and with retries."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from queue import SimpleQueue
from typing import Generic, TypeVar

from ekphra.schema.errors import ImageError
from ekphra_services.engine.failures import COMMAND_LINE, Fault, Schedule, classify, retry
from ekphra_services.inputs.fetcher import CALLS, RETRIES, ByteBudget, Fetcher
from ekphra_services.inputs.sources import Sources

Item = TypeVar("Item")

AHEAD = 64  # items that are kept in order
OVERTAKE_SECONDS = 2.0  # a fetch that takes longer is overtaken
MAX_LATE = 4096  # fetches that have been overtaken, before no more items are taken


def fetch_all(
    items: Iterable[Item], uri_of: Callable[[Item], str | None], schedule: Schedule = COMMAND_LINE
) -> Iterator[tuple[Item, bytes | ImageError | None]]:
    """Each item with its bytes or its error, or with None if it has no URI. In order, but for slow or retried ones."""
    in_order: deque[_Download[Item]] = deque()
    budget = ByteBudget()
    late: set[_Download[Item]] = set()
    arrived: SimpleQueue[_Download[Item]] = SimpleQueue()

    def overtake(download: _Download[Item]) -> None:
        late.add(download)
        download.outcome.add_done_callback(lambda _: arrived.put(download))

    def drain(most_ahead: int, most_late: int) -> Iterator[tuple[Item, bytes | ImageError | None]]:
        while in_order and (len(in_order) > most_ahead or in_order[0].outcome.done()):
            if (first := in_order[0]).wait():
                yield first.take()
            else:
                overtake(first)
            in_order.popleft()
        while len(late) > most_late or not arrived.empty():
            late.remove(download := arrived.get())
            yield download.take()

    try:
        for item in items:
            in_order.append(_Download(item, uri_of(item), schedule, budget))
            yield from drain(AHEAD if len(late) < MAX_LATE else 0, MAX_LATE)
        yield from drain(0, 0)
    finally:
        for download in (*in_order, *late):
            download.cancel()


def fetch_one(uri: str, schedule: Schedule = COMMAND_LINE) -> bytes:
    """From any thread. Raises `ImageError`."""
    ((_, outcome),) = fetch_all([uri], lambda one: one, schedule)
    if isinstance(outcome, ImageError):
        raise outcome
    return outcome or b""


class _Download(Generic[Item]):
    """Its bytes count against the budget until they are taken."""

    def __init__(self, item: Item, uri: str | None, schedule: Schedule, budget: ByteBudget) -> None:
        self._item, self._started = item, time.monotonic()
        self.outcome: concurrent.futures.Future[bytes | ImageError | None] = concurrent.futures.Future()
        self._task = None
        if uri is None:
            self.outcome.set_result(None)
        else:
            with _starting:
                loop, fetcher = _background(os.getpid())
            self._task = asyncio.run_coroutine_threadsafe(self._run(fetcher, uri, schedule, budget), loop)

    def wait(self) -> bool:
        timeout = max(self._started + OVERTAKE_SECONDS - time.monotonic(), 0)
        return self.outcome.done() or bool(concurrent.futures.wait([self.outcome], timeout).done)

    def take(self) -> tuple[Item, bytes | ImageError | None]:
        self.cancel()
        return self._item, self.outcome.result()

    def cancel(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()

    async def _run(self, fetcher: Fetcher, uri: str, schedule: Schedule, budget: ByteBudget) -> None:
        lanes = iter([CALLS])
        async with contextlib.AsyncExitStack() as held:
            try:
                self.outcome.set_result(
                    await retry(
                        lambda: held.enter_async_context(fetcher.fetch(uri, next(lanes, RETRIES), budget)),
                        lambda error: classify(error) is Fault.SOURCE,
                        schedule,
                    )
                )
            except ImageError as error:
                self.outcome.set_result(error)
            except Exception as error:
                self.outcome.set_exception(error)
            await asyncio.Future()


_starting = threading.Lock()


@cache
def _background(process: int) -> tuple[asyncio.AbstractEventLoop, Fetcher]:
    """One for each process, as a fork has none of its parent's threads."""
    loop, fetcher = asyncio.new_event_loop(), Fetcher(Sources(None))
    threading.Thread(target=loop.run_forever, name="fetch", daemon=True).start()

    def close() -> None:
        if os.getpid() == process:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(fetcher.close(), loop).result(1)

    atexit.register(close)
    return loop, fetcher
