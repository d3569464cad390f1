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
    """Partitions that `places` leaves out start at their oldest record."""

    def __init__(self, cluster: Cluster, topic: str, places: Mapping[int, int], only_these: bool = False) -> None:
        self.places = dict(places)
        self._consumer = open_consumer(cluster)
        try:
            numbers = places if only_these else self._consumer.partitions_for_topic(topic) or ()
            self._partitions = [TopicPartition(topic, number) for number in numbers]
            if not self._partitions:
                raise UnknownTopicOrPartitionError(f"the topic {topic} doesn't exist")
            self._consumer.assign(self._partitions)
            for partition in self._partitions:
                if partition.partition in places:
                    self._consumer.seek(partition, places[partition.partition])
        except BaseException:
            self.close()
            raise

    def poll(self) -> list[Any]:
        return [record for batch in self._consumer.poll(500, 500).values() for record in batch]

    def records(self, follow: bool) -> Iterator[Any]:
        """Up to where the topic ends now, or else for ever."""
        ends = self._consumer.end_offsets(self._partitions)
        while follow or any(self._consumer.position(one, 30_000) < end for one, end in ends.items()):
            yield from (one for one in self.poll() if follow or one.offset < ends[one.topic, one.partition])

    def cursor_after(self, record: Any) -> str:
        self.places[record.partition] = record.offset + 1
        return "1" + base64.urlsafe_b64encode(msgspec.msgpack.encode(self.places)).decode()

    def close(self) -> None:
        self._consumer.close(timeout_ms=2000)


def read_cursor(cursor: str) -> dict[int, int]:
    """A cursor's first character is its format."""
    try:
        places = msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor[1:]), type=dict[int, int]) if cursor else {}
    except (ValueError, msgspec.DecodeError):
        places = {0: -1}
    if cursor[:1] not in ("", "1") or not all(0 <= offset < 2**63 for offset in places.values()):
        raise ValueError("the cursor isn't one that Ekphra gave")
    return places
