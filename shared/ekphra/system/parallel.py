"""Mapping over more items than fit in memory, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

AHEAD = 4  # batches a thread: enough that one slow image doesn't idle the other threads
MOST_WAITING = 1000  # items behind slow work, before no more are taken


def batches(items: Iterable[In], size: int) -> Iterator[list[In]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def map_batches(
    function: Callable[[list[In]], Sequence[Out]], items: Iterable[In], size: int, threads: int
) -> Iterator[Out]:
    """Yield one output an item, in order, taking items only a little ahead of the outputs."""
    pool = ThreadPoolExecutor(threads, "ekphra")
    running: deque[Future[Sequence[Out]]] = deque()
    try:
        for batch in batches(items, size):
            running.append(pool.submit(function, batch))
            while running and (len(running) >= AHEAD * threads or running[0].done()):
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def complete(items: Iterable[Out | Callable[[], Out]], threads: int, in_order: bool) -> Iterator[Out]:
    """Call the items that are functions, on threads of their own, while taking further items.

    Unless `in_order`, the others overtake them.
    """
    pool = ThreadPoolExecutor(threads, "ekphra-slow")
    waiting: deque[Out | Future[Out]] = deque()

    def drain(most: int) -> Iterator[Out]:
        while waiting and (len(waiting) > most or not isinstance(waiting[0], Future) or waiting[0].done()):
            yield first.result() if isinstance(first := waiting.popleft(), Future) else first

    try:
        for item in items:
            if callable(item):
                waiting.append(pool.submit(item))
            else:
                (waiting.append if in_order else waiting.appendleft)(item)
            yield from drain(MOST_WAITING)
        yield from drain(0)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
