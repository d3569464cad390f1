"""A worker's housekeeping: it prepares the topics, reports lag, and holds the worker back while the next stage lags."""

import asyncio
import contextlib
import itertools

from ekphra_services.engine.backoff import Backoff
from ekphra_services.kafka.admin import Admin
from ekphra_services.kafka.handler import Handler
from ekphra_services.telemetry import KAFKA_LAG, KAFKA_PAUSED

SECONDS = 2
ROUNDS_A_SWEEP = 15


class Watcher:
    def __init__(self, handler: Handler, max_lag: int) -> None:
        self._handler, self._max_lag = handler, max_lag
        self.prepared = self.paused = False

    async def run(self) -> None:
        backoff = Backoff("broker", group=self._handler.group)
        while True:
            try:
                with contextlib.closing(await asyncio.to_thread(Admin, self._handler.route.cluster)) as admin:
                    await asyncio.to_thread(self._prepare, admin)
                    for number in itertools.count(1):
                        await asyncio.to_thread(self._look, admin, sweep=number % ROUNDS_A_SWEEP == 0)
                        await asyncio.sleep(SECONDS)
            except Exception as error:
                await asyncio.sleep(backoff.after(repr(error)))

    def _prepare(self, admin: Admin) -> None:
        handler = self._handler
        admin.ensure(handler.topics())
        if handler.first and handler.route.start == "latest" and not self.prepared:
            admin.skip_backlog(handler.group, handler.inputs[0])

    def _look(self, admin: Admin, sweep: bool) -> None:
        handler = self._handler
        self._report(admin, handler.group, handler.inputs)
        if handler.next_topic:
            self.paused = self._report(admin, handler.next_topic, [handler.next_topic]) > self._max_lag
            KAFKA_PAUSED.labels(handler.group).set(self.paused)
        self.prepared = True
        if sweep and not handler.first:
            admin.delete_finished(handler.group, handler.inputs[0])

    def _report(self, admin: Admin, group: str, topics: list[str]) -> int:
        lags = admin.lag(group, topics)
        for partition, lag in lags.items():
            KAFKA_LAG.labels(group, *partition).set(lag)
        return sum(lags.values())
