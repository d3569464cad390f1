"""Mapping over more items than fit in memory, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

AHEAD = 4  # batches a thread: enough that one slow image doesn't idle the other threads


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
