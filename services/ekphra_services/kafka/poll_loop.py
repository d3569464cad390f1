"""The poll loop: keeps a bounded number of records in hand, and commits each only once its outcome is stored."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from kafka.errors import KafkaError

from ekphra_services.engine.failures import Outage
from ekphra_services.engine.health import Health, Problem
from ekphra_services.kafka.consumer import GroupConsumer
from ekphra_services.kafka.handler import Handler
from ekphra_services.kafka.in_flight import InFlight, Isolation
from ekphra_services.kafka.monitor import TopicMonitor
from ekphra_services.kafka.offsets import OffsetTracker
from ekphra_services.kafka.settings import Cluster
from ekphra_services.kafka.topology import Subscription
from ekphra_services.telemetry import KAFKA_OLDEST

STALL_SECONDS = 15  # beyond the session timeout, without progress, before a worker isn't ready
REJOIN_SECONDS = 45  # and before it joins its group again as a new consumer
LAST_COMMIT_SECONDS = 3


class PollLoop:
    """One consumer's life in its group. `ordered` keeps each key's outcomes in the order of its records."""

    def __init__(
        self, handler: Handler, monitor: TopicMonitor, isolation: Isolation, health: Health, ordered: bool
    ) -> None:
        self._monitor, self._health, self._ordered = monitor, health, ordered
        self._consumer = GroupConsumer(self._abandon)
        self._in_flight = InFlight(handler, isolation, self._consumer.commit, ordered)

    async def run(
        self, cluster: Cluster, source: Subscription, session_seconds: int, window: Callable[[], int], outage: Outage
    ) -> None:
        """Until it is cancelled, or it raises because a new consumer is needed."""
        consumer, in_flight = self._consumer, self._in_flight
        await consumer.join(cluster, *source, session_seconds)
        progressed = time.monotonic()
        while not in_flight.fault:
            room = await self._room(window())
            async with in_flight.polling:
                polled = await consumer.poll(room, 250 if room or consumer.rebalancing else 20)
                committed = await consumer.commit()
                for record, tracker in polled:
                    in_flight.start(record, tracker)
            obstacle = self._obstacle(committed, starved=bool(room and not polled))
            if not obstacle:
                progressed = time.monotonic()
                outage.end()
            since = progressed + session_seconds + STALL_SECONDS
            self._health.report(self, Problem("stalled", f"{source.group} {obstacle}", since) if obstacle else None)
            if time.monotonic() > progressed + session_seconds + REJOIN_SECONDS:
                raise KafkaError(f"{source.group} {obstacle}")
            for partition, tracker in consumer.trackers.items() if self._ordered else ():
                KAFKA_OLDEST.labels(*partition).set(tracker.oldest_seconds())
        raise in_flight.fault

    async def drain(self, grace: float) -> None:
        """Finish what is being worked on. What only waits is left to the partition's next owner."""
        in_flight, deadline = self._in_flight, time.monotonic() + grace
        while in_flight.jobs:
            hopeless = time.monotonic() > deadline or self._health.problems()
            for job in in_flight.jobs if hopeless else in_flight.suspended:
                job.task.cancel()
            await asyncio.wait([job.task for job in in_flight.jobs], timeout=0.1)
        for tracker in self._consumer.trackers.values():
            tracker.release()
        with contextlib.suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(LAST_COMMIT_SECONDS):
                while self._consumer.trackers and not await self._consumer.commit():
                    await self._consumer.poll(0, 250)  # to see a rebalance through

    async def close(self) -> None:
        self._health.report(self, None)
        await self._consumer.close()

    async def _room(self, window: int) -> int:
        """Wait a little for half a window, so that polls and commits are few."""

        def room() -> int:
            return 0 if self._monitor.paused else self._in_flight.room(window)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                while room() < window // 2 and not self._consumer.rebalancing:
                    self._in_flight.changed.clear()
                    await self._in_flight.changed.wait()
        return room()

    def _obstacle(self, committed: bool, starved: bool) -> str | None:
        if self._consumer.rebalancing:
            return "is still rebalancing"
        if not committed:
            return "can't commit"
        for partition, tracker in self._consumer.trackers.items() if starved else ():
            if (tracker.position or 0) < self._monitor.ends.get(partition, 0):
                return f"gets none of the records of {partition.topic}/{partition.partition}"
        return None

    def _abandon(self, tracker: OffsetTracker) -> None:
        KAFKA_OLDEST.clear()
        self._in_flight.abandon(tracker)
