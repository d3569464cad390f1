"""A member of a consumer group: the one place that polls and commits."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import KafkaError

from ekphra_services.kafka.progress import Progress
from ekphra_services.kafka.settings import Cluster

Value = TypeVar("Value")

TIMEOUT_MS = 5000

log = logging.getLogger(__name__)


def open_consumer(cluster: Cluster, **options: Any) -> KafkaConsumer:
    return KafkaConsumer(
        **cluster.client_options(),
        metrics_enabled=False,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        isolation_level="read_committed",
        fetch_max_bytes=8 * 2**20,
        **options,
    )


class Losses(ConsumerRebalanceListener):  # type: ignore[misc]
    """Called on the client's IO thread, where nothing may block, so it only takes notes."""

    def __init__(self) -> None:
        self.partitions: deque[TopicPartition] = deque()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.partitions.extend(revoked)

    on_partitions_lost = on_partitions_revoked

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        pass


class Member:
    """The client isn't thread-safe and blocks, so every call to it goes through one thread."""

    def __init__(self, on_loss: Callable[[Progress], None]) -> None:
        self.progress: dict[TopicPartition, Progress] = {}
        self._on_loss, self._losses = on_loss, Losses()
        self._thread = ThreadPoolExecutor(1, "consume")
        self._consumer: Any = None

    async def join(self, cluster: Cluster, group: str, topics: Sequence[str], session_seconds: int) -> None:
        def connect() -> None:
            self._consumer = open_consumer(
                cluster,
                group_id=group,
                session_timeout_ms=1000 * session_seconds,
                heartbeat_interval_ms=1000,
                partition_assignment_strategy=[CooperativeStickyAssignor],
                metadata_max_age_ms=30_000,
            )
            for topic in topics:  # or the first assignment is made before any partition is known
                self._consumer.partitions_for_topic(topic)
            self._consumer.subscribe(topics, listener=self._losses)

        await self._call(connect)

    async def poll(self, room: int, timeout_ms: int) -> list[tuple[Any, Progress]]:
        """With no room, it only keeps its place in the group."""

        def fetch() -> dict[TopicPartition, list[Any]]:
            (self._consumer.resume if room else self._consumer.pause)(*self._consumer.assignment())
            return self._consumer.poll(timeout_ms, max(room, 1))

        polled = await self._call(fetch)
        while self._losses.partitions:
            if lost := self.progress.pop(self._losses.partitions.popleft(), None):
                self._on_loss(lost)
        records = []
        for partition, batch in polled.items():
            if partition in self.progress:
                records += [(record, self.progress[partition]) for record in batch]
            elif adopted := await self._call(lambda partition=partition: self._adopt(partition)):  # type: ignore[misc]
                self.progress[partition] = adopted
        return records

    async def commit(self) -> None:
        """Commit the marks that have moved. A failure costs only repeated work, and the next commit makes it good."""
        marks = {partition: mark for partition, one in self.progress.items() if (mark := one.mark())}
        try:
            if marks:
                await self._call(lambda: self._consumer.commit(marks, TIMEOUT_MS))
        except KafkaError as error:
            log.warning("A commit failed: %s", type(error).__name__)
            return
        for partition, mark in marks.items():
            self.progress[partition].committed = mark

    async def leave(self) -> None:
        for lost in self.progress.values():
            self._on_loss(lost)
        if self._consumer:
            await self._call(lambda: self._consumer.close(autocommit=False, timeout_ms=2000))
        self._thread.shutdown(wait=False)

    def _adopt(self, partition: TopicPartition) -> Progress | None:
        """Go back to the committed offset: what was just polled may date from before a rebalance."""
        if partition not in self._consumer.assignment():
            return None
        committed = self._consumer.committed(partition, metadata=True, timeout_ms=TIMEOUT_MS)
        if committed:
            self._consumer.seek(partition, committed.offset)
        else:
            self._consumer.seek_to_beginning(partition)
        return Progress(committed)

    async def _call(self, function: Callable[[], Value]) -> Value:
        return await asyncio.wrap_future(self._thread.submit(function))
