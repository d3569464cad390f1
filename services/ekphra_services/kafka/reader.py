"""Reading a topic from a known place, outside any group's rebalancing."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from kafka import TopicPartition
from kafka.errors import UnknownTopicOrPartitionError

from ekphra_services.kafka.consumer import open_consumer
from ekphra_services.kafka.settings import Cluster


class Reader:
    """Partitions that `places` leaves out start at their oldest record, or at the first since a time."""

    def __init__(
        self, cluster: Cluster, topic: str, places: Mapping[int, int], only_these: bool = False, since_ms: int = 0
    ) -> None:
        self.places, self._topic, self._only_these, self._since_ms = dict(places), topic, only_these, since_ms
        self._consumer, self._partitions = open_consumer(cluster), set[TopicPartition]()
        try:
            self._find_partitions()
            if not self._partitions:
                raise UnknownTopicOrPartitionError(f"the topic {topic} doesn't exist")
        except BaseException:
            self.close()
            raise

    def poll(self) -> list[Any]:
        self._find_partitions()
        return [record for batch in self._consumer.poll(500, 500).values() for record in batch]

    def records(self, follow: bool) -> Iterator[Any]:
        """Up to where the topic ends now, or else for ever. A later call goes on from there."""
        self._find_partitions()
        ends = self._consumer.end_offsets(list(self._partitions))
        while follow or any(self._consumer.position(one, 30_000) < end for one, end in ends.items()):
            unread: dict[TopicPartition, int] = {}
            for record in self.poll():
                partition = TopicPartition(record.topic, record.partition)
                if follow or record.offset < ends.get(partition, 0):
                    yield record
                else:
                    unread.setdefault(partition, record.offset)
            for partition, offset in unread.items():
                self._consumer.seek(partition, offset)

    def cursor_after(self, record: Any) -> str:
        self.places[record.partition] = record.offset + 1
        return "1" + base64.urlsafe_b64encode(msgspec.msgpack.encode(self.places)).decode()

    def close(self) -> None:
        self._consumer.close(timeout_ms=2000)

    def _find_partitions(self) -> None:
        """The client refreshes its list by itself, so this costs nothing."""
        numbers = self.places if self._only_these else self._consumer.partitions_for_topic(self._topic)
        if not (added := {TopicPartition(self._topic, number) for number in numbers} - self._partitions):
            return
        self._partitions |= added
        self._consumer.assign(self._partitions)
        ends = self._consumer.end_offsets(list(added)) if self._since_ms else {}
        starts = self._consumer.offsets_for_times(dict.fromkeys(added, self._since_ms)) if self._since_ms else {}
        for partition in added:
            if partition.partition in self.places:
                self._consumer.seek(partition, self.places[partition.partition])
            elif starts.get(partition):
                self._consumer.seek(partition, starts[partition].offset)
            elif self._since_ms:
                self._consumer.seek(partition, ends[partition])


def read_cursor(cursor: str) -> dict[int, int]:
    """A cursor's first character is its format."""
    try:
        places = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor[1:]), type=dict[int, int]) if cursor else {}
    except (ValueError, msgspec.DecodeError):
        places = {0: -1}
    if cursor[:1] not in ("", "1") or not all(0 <= offset < 2**63 for offset in places.values()):
        raise ValueError("the cursor isn't one that Ekphra gave")
    return places
