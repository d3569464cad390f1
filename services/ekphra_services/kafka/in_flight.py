"""The records that a consumer has in hand: how many more it may take, their order by key, and their isolation."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Item, ticket_of
from ekphra.schema.results import Result
from ekphra_services.engine.failures import MAX_ATTEMPTS
from ekphra_services.kafka.handler import Handler
from ekphra_services.kafka.offsets import OffsetTracker

MAX_WAITING = 1024  # records that wait for a source, their time or their key, beside those being worked on
MAX_BYTES = 256 * 2**20
PATIENCE_SECONDS = 0.25  # a wait that is longer frees the record's place in the window

Step = Callable[[], Awaitable[Item]]

log = logging.getLogger(__name__)


class Isolation:
    """Steps run side by side, but for one that must run alone."""

    def __init__(self) -> None:
        self._door, self._running, self._empty = asyncio.Lock(), 0, asyncio.Event()

    async def shared(self, step: Step) -> Item:
        async with self._door:
            self._running += 1
        try:
            return await step()
        finally:
            self._running -= 1
            self._empty.set()

    async def alone(self, step: Step) -> Item:
        async with self._door:
            while self._running:
                self._empty.clear()
                await self._empty.wait()
            return await step()


@dataclass(eq=False)
class Job:
    """One record in hand."""

    owner: "InFlight"
    tracker: OffsetTracker
    offset: int
    size: int
    earlier: asyncio.Task[None] | None
    task: asyncio.Task[None] = field(init=False)

    @contextmanager
    def waiting(self, at_once: bool = False) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(0 if at_once else PATIENCE_SECONDS, self.owner.suspend, self)
        try:
            yield
        finally:
            timer.cancel()
            self.owner.suspended.discard(self)

    async def compute(self, item: Item, step: Step) -> Item:
        crashes = self.tracker.crashes(self.offset)
        if crashes < MAX_ATTEMPTS - 1:
            return await self.owner.isolation.shared(step)
        if crashes < MAX_ATTEMPTS:
            return await self.owner.isolation.alone(lambda: self._run_counted(step))
        ticket = ticket_of(item) if isinstance(item, Result) else item
        return ticket.fail(ErrorCode.CRASHED, f"the record crashed its worker {crashes} times")

    async def after_key(self) -> None:
        earlier, self.earlier = self.earlier, None
        if earlier:
            with self.waiting():
                await asyncio.shield(earlier)

    async def _run_counted(self, step: Step) -> Item:
        """The count is raised beforehand, and no poll, so no rebalance, happens while it stands."""
        async with self.owner.polling:
            self.tracker.set_crashes(self.offset, MAX_ATTEMPTS)
            try:
                await self.owner.commit()
                outcome = await step()
            finally:
                self.tracker.set_crashes(self.offset, None)
            await self.owner.commit()
        return outcome


class InFlight:
    def __init__(
        self, handler: Handler, isolation: Isolation, commit: Callable[[], Awaitable[object]], ordered: bool
    ) -> None:
        self._handler, self.isolation, self.commit, self._ordered = handler, isolation, commit, ordered
        self.polling, self.changed = asyncio.Lock(), asyncio.Event()
        self.jobs, self.suspended = set[Job](), set[Job]()
        self.fault: BaseException | None = None
        self._last_of_key: dict[tuple[OffsetTracker, bytes], Job] = {}
        self._bytes = 0

    def room(self, window: int) -> int:
        if self._bytes >= MAX_BYTES:
            return 0
        return max(window - len(self.jobs) + min(len(self.suspended), MAX_WAITING), 0)

    def start(self, record: Any, tracker: OffsetTracker) -> None:
        key = tracker, record.key
        earlier = self._last_of_key.get(key) if record.key and self._ordered else None
        size = len(record.value or b"") + max(record.serialized_header_size, 0) + len(record.key or b"")
        job = self._last_of_key[key] = Job(self, tracker, record.offset, size, earlier.task if earlier else None)
        job.task = asyncio.create_task(self._handler.handle(record, job))
        job.task.add_done_callback(lambda _: self._finish(job, key))
        self.jobs.add(job)
        self._bytes += size

    def suspend(self, job: Job) -> None:
        self.suspended.add(job)
        self.changed.set()

    def abandon(self, tracker: OffsetTracker) -> None:
        for job in self.jobs:
            if job.tracker is tracker:
                job.task.cancel()

    def _finish(self, job: Job, key: tuple[OffsetTracker, bytes]) -> None:
        self.jobs.remove(job)
        self._bytes -= job.size
        if self._last_of_key.get(key) is job:
            del self._last_of_key[key]
        self.changed.set()
        if job.task.cancelled():
            return
        if error := job.task.exception():
            log.error("A record's outcome couldn't be written", exc_info=error, extra={"offset": job.offset})
            self.fault = error
        else:
            job.tracker.finish(job.offset)
