"""A consumer in a group: the one place that polls and commits."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import KafkaError, KafkaTimeoutError

from ekphra_services.kafka import header_names
from ekphra_services.kafka.offsets import OffsetTracker
from ekphra_services.kafka.settings import Cluster
from ekphra_services.threads import SerialThread

Value = TypeVar("Value")

TIMEOUT_MS = 5000
CALL_SECONDS = 30  # some of the client's calls have no timeout of their own
POSITION_SECONDS = 1

log = logging.getLogger(__name__)


def open_consumer(cluster: Cluster, **options: Any) -> KafkaConsumer:
    header_names.accept_any()
    return KafkaConsumer(
        **cluster.client_options(),
        metrics_enabled=False,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        isolation_level="read_committed",
        fetch_max_bytes=8 * 2**20,
        metadata_max_age_ms=5000,  # which is how added partitions are noticed
        **options,
    )


class Revocations(ConsumerRebalanceListener):  # type: ignore[misc]
    """Called on the client's IO thread, where nothing may block, so it only takes notes."""

    def __init__(self) -> None:
        self.partitions: deque[TopicPartition] = deque()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.partitions.extend(revoked)

    on_partitions_lost = on_partitions_revoked

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        pass


class GroupConsumer:
    """The client isn't thread-safe and blocks, so every call to it goes through one thread."""

    def __init__(self, on_revoked: Callable[[OffsetTracker], None] = lambda tracker: None) -> None:
        self.trackers: dict[TopicPartition, OffsetTracker] = {}
        self._on_revoked, self._revocations = on_revoked, Revocations()
        self._thread, self._positions_due = SerialThread("consume"), 0.0
        self._consumer: Any = None

    @property
    def rebalancing(self) -> bool:
        """While so, poll without a pause: a join that ends between two polls is made again."""
        return bool(self._consumer._coordinator.rejoining)

    async def join(self, cluster: Cluster, group: str, topics: Sequence[str], session_seconds: int) -> None:
        def connect() -> None:
            self._consumer = open_consumer(
                cluster,
                group_id=group,
                session_timeout_ms=1000 * session_seconds,
                heartbeat_interval_ms=1000,
                partition_assignment_strategy=[CooperativeStickyAssignor],
            )
            for topic in topics:  # or the first assignment is made before any partition is known
                self._consumer.partitions_for_topic(topic)
            self._consumer.subscribe(topics, listener=self._revocations)

        await self._call(connect)

    async def poll(self, room: int, timeout_ms: int) -> list[tuple[Any, OffsetTracker]]:
        """Records that are now pending in their trackers. With no room, it only keeps its place in the group."""
        polled, positions, assigned = await self._call(self._fetch, room, timeout_ms)
        while self._revocations.partitions:
            if revoked := self.trackers.pop(self._revocations.partitions.popleft(), None):
                self._on_revoked(revoked)
        records = []
        for partition, tracker in self.trackers.items():
            records += [(record, tracker) for record in polled.get(partition, ()) if tracker.take(record.offset)]
            if (position := positions.get(partition)) is not None:
                tracker.advance(position)
        for partition in assigned - self.trackers.keys():
            self.trackers[partition] = await self._call(self._adopt, partition)
        return records

    async def commit(self) -> bool:
        """Whether all is committed. A failure costs only repeated work, and the next commit makes it good."""
        trackers = dict(self.trackers)
        commits = {partition: commit for partition, one in trackers.items() if (commit := one.to_commit())}
        if self.rebalancing:
            return False
        try:
            if commits:
                await self._call(self._consumer.commit, commits, TIMEOUT_MS)
        except KafkaError as error:
            log.warning("A commit failed: %s", type(error).__name__)
            return False
        for partition, commit in commits.items():
            trackers[partition].committed = commit
        return True

    async def close(self) -> None:
        def leave() -> None:
            if self._consumer:
                self._consumer.close(autocommit=False, timeout_ms=2000)

        for tracker in self.trackers.values():
            self._on_revoked(tracker)
        leaving = self._thread.call(leave)
        self._thread.close()
        with contextlib.suppress(TimeoutError, KafkaError):
            await asyncio.wait_for(asyncio.shield(leaving), 3)

    def _fetch(self, room: int, timeout_ms: int) -> tuple[Any, dict[TopicPartition, int | None], set[TopicPartition]]:
        consumer = self._consumer
        if self.rebalancing:
            # kafka-python 3.0.13 forgets a join that changed metadata began, if that ends between two polls.
            consumer._coordinator.request_rejoin()
        (consumer.resume if room else consumer.pause)(*consumer.assignment())
        polled, positions = consumer.poll(timeout_ms, max(room, 1)), {}
        if time.monotonic() >= self._positions_due:
            self._positions_due = time.monotonic() + POSITION_SECONDS
            with contextlib.suppress(KafkaTimeoutError):
                positions = {partition: consumer.position(partition, 0) for partition in consumer.assignment()}
        return polled, positions, consumer.assignment()

    def _adopt(self, partition: TopicPartition) -> OffsetTracker:
        """Go back to the committed offset: what was just polled may date from before a rebalance."""
        committed = self._consumer.committed(partition, metadata=True, timeout_ms=TIMEOUT_MS)
        if committed:
            self._consumer.seek(partition, committed.offset)
        else:
            self._consumer.seek_to_beginning(partition)
        return OffsetTracker(committed)

    async def _call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                return await self._thread.call(function, *arguments)
        except TimeoutError:
            raise KafkaTimeoutError(f"no answer for {CALL_SECONDS} s") from None
