"""Slow work on some of a stream's items, in batches, while further items are taken."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")

MOST_WAITING = 1000  # items behind slow work, before no more are taken
LINGER_SECONDS = 0.25  # that a batch waits for its next item
STOP_SECONDS = 1.0


def complete(
    items: Iterable[Item],
    wants: Callable[[Item], bool],
    work: Callable[[list[Item]], Sequence[Item]],
    threads: int,
    batch_size: int,
    in_order: bool,
) -> Iterator[Item]:
    """Each item, or what `work` makes of it if it is wanted. Unless `in_order`, each comes as soon as it is ready.

    The threads are daemons, so that an interrupted run doesn't wait for answers that nobody will read.
    """
    wanted: SimpleQueue[tuple[int, Item] | None] = SimpleQueue()
    done: SimpleQueue[tuple[int, Item] | Exception] = SimpleQueue()
    early: dict[int, Item] = {}
    workers: list[threading.Thread] = []
    stopped, taken, given = threading.Event(), 0, 0

    def serve() -> None:
        while (batch := _take(wanted, batch_size)) and not stopped.is_set():
            try:
                for (place, _), outcome in zip(batch, work([item for _, item in batch]), strict=True):
                    done.put((place, outcome))
            except Exception as error:
                stopped.set()
                done.put(error)

    def drain(most: int) -> Iterator[Item]:
        nonlocal given
        while taken - given > most or not done.empty():
            if isinstance(finished := done.get(), Exception):
                raise finished
            early[finished[0] if in_order else given] = finished[1]
            while given in early:
                given += 1
                yield early.pop(given - 1)

    try:
        for item in items:
            if not wants(item):
                done.put((taken, item))
            else:
                wanted.put((taken, item))
                if len(workers) < threads:
                    workers.append(threading.Thread(target=serve, name="ekphra-slow", daemon=True))
                    workers[-1].start()
            taken += 1
            yield from drain(max(MOST_WAITING, 2 * threads * batch_size))
        yield from drain(0)
    finally:
        stopped.set()
        for _ in workers:
            wanted.put(None)
        deadline = time.monotonic() + STOP_SECONDS
        for worker in workers:  # one that frees a model while Python exits would abort the process
            worker.join(max(0, deadline - time.monotonic()))


def _take(queue: SimpleQueue[Item | None], size: int) -> list[Item]:
    """A batch, which is empty once the queue has ended."""
    batch: list[Item] = []
    try:
        while len(batch) < size:
            if (item := queue.get(timeout=LINGER_SECONDS if batch else None)) is None:
                return []
            batch.append(item)
    except Empty:
        pass
    return batch
