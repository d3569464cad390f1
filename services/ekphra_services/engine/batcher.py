"""The one queue in front of a process's stages, whatever transport an item came by."""

import heapq
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

from ekphra.schema.items import Item
from ekphra.stages import Stage, run_stages
from ekphra_services.telemetry import STAGE_ITEMS, STAGE_SECONDS


class Priority(IntEnum):
    CALL = 0
    STREAM = 1
    BACKLOG = 2


@dataclass(order=True)
class Job:
    place: tuple[Priority, int]
    item: Item = field(compare=False)
    stages: Sequence[Stage] = field(compare=False)
    future: Future[Item] = field(compare=False, default_factory=Future)


class Batcher:
    """A free thread takes whatever is waiting, so batches grow with the load and a lone item never waits for one."""

    def __init__(self, threads: int, batch_size: int) -> None:
        self._batch_size = batch_size
        self._jobs: list[Job] = []
        self._arrivals = itertools.count()
        self._waiting = threading.Condition()
        self._closed = False
        self._running, self._progressed = 0, time.monotonic()
        self._threads = [threading.Thread(target=self._work, name="batcher", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._jobs)

    def stalled_seconds(self) -> float:
        """For how long there have been batches running, and none has finished."""
        return time.monotonic() - self._progressed if self._running else 0.0

    def submit(self, item: Item, stages: Sequence[Stage], priority: Priority) -> Future[Item]:
        """Cancelling the future withdraws the item, unless it has started."""
        job = Job((priority, next(self._arrivals)), item, stages)
        with self._waiting:
            heapq.heappush(self._jobs, job)
            self._waiting.notify()
        return job.future

    def close(self, wait: bool = True) -> None:
        with self._waiting:
            self._closed = True
            self._waiting.notify_all()
        for thread in self._threads if wait else ():
            thread.join()

    def _work(self) -> None:
        while not self._closed:
            if jobs := self._take():
                self._run(jobs)
                with self._waiting:
                    self._running, self._progressed = self._running - 1, time.monotonic()

    def _take(self) -> list[Job]:
        jobs: list[Job] = []
        with self._waiting:
            self._waiting.wait_for(lambda: self._jobs or self._closed)
            while self._jobs and len(jobs) < self._batch_size and (not jobs or self._jobs[0].stages == jobs[0].stages):
                if (job := heapq.heappop(self._jobs)).future.set_running_or_notify_cancel():
                    jobs.append(job)
            if not self._running:
                self._progressed = time.monotonic()
            self._running += bool(jobs)
        return jobs

    def _run(self, jobs: list[Job]) -> None:
        try:
            items = run_stages(jobs[0].stages, [job.item for job in jobs], _observed)
        except Exception as error:
            for job in jobs:
                job.future.set_exception(error)
        else:
            for job, item in zip(jobs, items, strict=True):
                job.future.set_result(item)


@contextmanager
def _observed(stage: str, count: int) -> Iterator[None]:
    with STAGE_SECONDS.labels(stage).time():
        yield
    STAGE_ITEMS.labels(stage).inc(count)
