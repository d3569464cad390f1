"""The poll loop: keeps a bounded number of records in hand, and commits each only once its outcome is stored."""

import asyncio
import contextlib
import logging
import time
from functools import partial
from typing import Any

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Item, Request, Scene
from ekphra_services.engine.backoff import Backoff
from ekphra_services.engine.failures import MAX_ATTEMPTS
from ekphra_services.kafka.consumer import Member
from ekphra_services.kafka.handler import Handler
from ekphra_services.kafka.progress import Progress
from ekphra_services.kafka.watcher import Watcher
from ekphra_services.telemetry import KAFKA_OLDEST

STUCK_SECONDS = 120

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, handler: Handler, max_lag: int, session_seconds: int) -> None:
        self._handler, self._session_seconds = handler, session_seconds
        self._watcher = Watcher(handler, max_lag)
        self._tasks: dict[asyncio.Task[None], Progress] = {}
        self._last_of_key: dict[tuple[Progress, bytes], asyncio.Task[None]] = {}
        self._computing: set[asyncio.Task[Item]] = set()
        self._alone, self._consuming = asyncio.Lock(), asyncio.Lock()
        self._room, self._stopping = asyncio.Event(), asyncio.Event()
        self._beat = time.monotonic()
        self._fault: BaseException | None = None

    @property
    def alive(self) -> bool:
        """Waiting for a broker is healthy. A loop that has stopped turning isn't."""
        return time.monotonic() - self._beat < STUCK_SECONDS

    @property
    def _window(self) -> int:
        return max(32, 4 * self._handler.engine.slots)

    def stop(self) -> None:
        self._stopping.set()
        self._room.set()

    async def run(self, grace: float) -> None:
        watching = asyncio.create_task(self._watcher.run())
        backoff = Backoff("broker", group=self._handler.group)
        while not self._stopping.is_set():
            self._beat = time.monotonic()
            if not self._watcher.prepared:
                await asyncio.sleep(0.05)
                continue
            self._member = Member(self._abandon)
            try:
                await self._consume(grace)
            except Exception as error:  # whatever it was, a new member starts again from the committed offsets
                await asyncio.sleep(backoff.after(repr(error)))
            finally:
                await self._member.leave()
        watching.cancel()

    async def _consume(self, grace: float) -> None:
        handler, member = self._handler, self._member
        await member.join(handler.route.cluster, handler.group, handler.inputs, self._session_seconds)
        while not self._stopping.is_set():
            self._beat = time.monotonic()
            if fault := self._fault:
                self._fault = None
                raise fault
            if len(self._tasks) > self._window // 2:
                self._room.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._room.wait(), 1)
            room = 0 if self._watcher.paused else max(self._window - len(self._tasks), 0)
            async with self._consuming:
                polled = await member.poll(room, 250)
                counts = [progress.take(record.offset) for record, progress in polled]
                await member.commit()
                for (record, progress), crashes in zip(polled, counts, strict=True):
                    self._start(record, progress, crashes)
            for partition, progress in member.progress.items():
                KAFKA_OLDEST.labels(*partition).set(progress.oldest_seconds())
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        await member.commit()

    def _start(self, record: Any, progress: Progress, crashes: int) -> None:
        key = (progress, record.key)
        earlier = self._last_of_key.get(key) if record.key else None
        compute = partial(self._compute_alone, progress, record.offset, crashes) if crashes else self._compute
        task = asyncio.create_task(self._handler.handle(record, compute, earlier))
        self._tasks[task], self._last_of_key[key] = progress, task
        task.add_done_callback(partial(self._finish, key, record.offset))

    def _finish(self, key: tuple[Progress, bytes], offset: int, task: asyncio.Task[None]) -> None:
        progress = self._tasks.pop(task)
        if self._last_of_key.get(key) is task:
            del self._last_of_key[key]
        if len(self._tasks) <= self._window // 2:
            self._room.set()
        if task.cancelled():
            return
        if task.exception():
            log.error("A record's handler failed", exc_info=task.exception(), extra={"offset": offset})
            self._fault = task.exception()
        else:
            progress.finish(offset)

    def _abandon(self, lost: Progress) -> None:
        KAFKA_OLDEST.clear()
        for task, progress in self._tasks.items():
            if progress is lost:
                task.cancel()

    async def _compute(self, item: Request | Scene) -> Item:
        async with self._alone:
            self._computing.add(task := asyncio.create_task(self._handler.run(item)))
            task.add_done_callback(self._computing.discard)
        return await task

    async def _compute_alone(self, progress: Progress, offset: int, crashes: int, item: Request | Scene) -> Item:
        """Run a suspect with nothing else, its count raised beforehand, so that a crash is laid at the right door."""
        if crashes >= MAX_ATTEMPTS:
            return item.fail(ErrorCode.CRASHED, f"the record crashed its worker {crashes} times")
        async with self._alone:
            if self._computing:
                await asyncio.wait(self._computing)
            async with self._consuming:  # no poll, and so no rebalance, while the raised count stands
                progress.blame(offset, crashes + 1)
                try:
                    await self._member.commit()
                    outcome = await self._handler.run(item)
                finally:
                    progress.blame(offset, None)
                await self._member.commit()
        return outcome
