"""Mapping over more items than fit in memory, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

AHEAD = 4  # batches a thread: enough that one slow image doesn't idle the other threads
AHEAD_BYTES = 512 * 2**20


def batches(items: Iterable[In], size: int) -> Iterator[list[In]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def map_batches(
    function: Callable[[list[In]], Sequence[Out]],
    items: Iterable[In],
    size: int,
    threads: int,
    weigh: Callable[[In], int] = lambda item: 0,
) -> Iterator[Out]:
    """Yield one output an item, in order, taking items only a little ahead of the outputs. `weigh` gives bytes."""
    pool, held = ThreadPoolExecutor(threads, "ekphra"), 0
    running: deque[tuple[Future[Sequence[Out]], int]] = deque()
    try:
        for batch in batches(items, size):
            running.append((pool.submit(function, batch), sum(map(weigh, batch))))
            held += running[-1][1]
            while running and (len(running) >= AHEAD * threads or held > AHEAD_BYTES or running[0][0].done()):
                future, weight = running.popleft()
                held -= weight
                yield from future.result()
        while running:
            yield from running.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
