"""Creating topics, and reading how far a group has got."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing

from kafka import KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition
from kafka.errors import NoError, TopicAlreadyExistsError, UnknownTopicOrPartitionError

from ekphra_services.kafka.settings import MAX_RECORD_BYTES, Cluster

REQUESTS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
RESULTS: dict[str, str] = {}
DEAD_LETTERS = {"max.message.bytes": str(MAX_RECORD_BYTES + 2**16), "retention.ms": "-1"}
# Nothing expires between stages: the reading stage deletes what it has finished.
HANDOFFS = {"retention.ms": "-1", "retention.bytes": "-1", "segment.bytes": str(2**26), "cleanup.policy": "delete"}

log = logging.getLogger(__name__)


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._client = cluster, KafkaAdminClient(**cluster.client_options())

    def close(self) -> None:
        self._client.close()

    def ensure(self, topics: Mapping[str, Mapping[str, str]]) -> None:
        """Create the missing topics, with these settings and the broker's default replication."""
        missing = sorted(topics.keys() - set(self._client.list_topics()))
        if missing and not self._cluster.create_topics:
            raise UnknownTopicOrPartitionError(f"these topics don't exist: {', '.join(missing)}")
        for name in missing:
            try:
                self._client.create_topics(
                    {name: {"num_partitions": self._cluster.partitions, "configs": topics[name]}}
                )
                log.info("Created the topic %s", name)
            except TopicAlreadyExistsError:
                pass
        if missing:
            self._client.wait_for_topics(missing)

    def offsets(self, topics: Sequence[str], which: OffsetSpec) -> dict[TopicPartition, int]:
        partitions = [
            TopicPartition(topic["name"], partition["partition_index"])
            for topic in self._client.describe_topics(list(topics))
            for partition in topic["partitions"]
        ]
        found = self._client.list_partition_offsets(dict.fromkeys(partitions, which))
        return {partition: entry.offset for partition, entry in found.items()}

    def committed(self, group: str) -> dict[TopicPartition, int]:
        marks = self._client.list_group_offsets(group)[group]
        return {partition: mark.offset for partition, mark in marks.items() if mark.offset >= 0}

    def lag(self, group: str, topics: Sequence[str]) -> dict[TopicPartition, int]:
        done, ends = self.committed(group), self.offsets(topics, OffsetSpec.LATEST)
        starts = self.offsets(topics, OffsetSpec.EARLIEST)
        return {one: max(end - max(done.get(one, 0), starts[one]), 0) for one, end in ends.items()}

    def skip_backlog(self, group: str, topic: str) -> None:
        """Start a new group at the topic's end. Storing that place means that a restart skips nothing more."""
        if not any(partition.topic == topic for partition in self.committed(group)):
            self.commit(group, self.offsets([topic], OffsetSpec.LATEST))

    def commit(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        """For a group that has no members."""
        marks = {partition: OffsetAndMetadata(offset) for partition, offset in offsets.items()}
        for error in self._client.alter_group_offsets(group, marks).values():
            if error is not NoError:
                raise error()

    def delete_finished(self, group: str, topic: str) -> None:
        if done := {one: offset for one, offset in self.committed(group).items() if one.topic == topic}:
            self._client.delete_records(done)


def ensure_topics(cluster: Cluster, topics: Mapping[str, Mapping[str, str]]) -> None:
    """For a caller that needs the cluster's administration for nothing else."""
    with closing(Admin(cluster)) as admin:
        admin.ensure(topics)
