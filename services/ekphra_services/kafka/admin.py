"""Creating topics, and reading how far a group has got."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from kafka import IsolationLevel, KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from ekphra_services.kafka.settings import MAX_RECORD_BYTES, Cluster

REQUESTS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
RESULTS: dict[str, str] = {}
DEAD_LETTERS = REQUESTS | {"retention.ms": "-1"}
# Nothing expires between stages, or while it is parked: the topic's reader deletes what it has finished.
HANDOFFS = {"retention.ms": "-1", "retention.bytes": "-1", "segment.bytes": str(2**26), "cleanup.policy": "delete"}
RETRIES = REQUESTS | HANDOFFS
REPLAYS = {"cleanup.policy": "compact"}
OPTIONAL = {"segment.bytes"}  # it only frees the disk sooner, and some managed services refuse it

log = logging.getLogger(__name__)


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._client = cluster, KafkaAdminClient(**cluster.client_options())

    def close(self) -> None:
        self._client.close()

    def ensure(self, topics: Mapping[str, Mapping[str, str]]) -> None:
        """Create the missing topics, with these settings and the broker's default replication."""
        codes = {topic["name"]: topic["error_code"] for topic in self._client.describe_topics(list(topics))}
        if denied := [name for name in topics if codes[name] == errors.TopicAuthorizationFailedError.errno]:
            raise errors.TopicAuthorizationFailedError(f"no ACL allows these topics: {', '.join(denied)}")
        missing = sorted(name for name in topics if codes[name] not in (0, errors.LeaderNotAvailableError.errno))
        if missing and not self._cluster.create_topics:
            raise errors.UnknownTopicOrPartitionError(f"these topics don't exist: {', '.join(missing)}")
        for name in missing:
            self._create(name, topics[name])
        if missing:
            self._client.wait_for_topics(missing)

    def topic_id(self, topic: str) -> str:
        """It differs for a topic that was deleted and made again."""
        return str(self._client.describe_topics([topic])[0].get("topic_id") or "")

    def is_compacted(self, topic: str) -> bool:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, ["cleanup.policy"])
        found = self._client.describe_configs([resource], config_filter="all")["topic"][topic]
        if not found:
            log.warning("%s counts as not compacted: reading its settings needs the ACL DescribeConfigs", topic)
        return "compact" in found.get("cleanup.policy", {}).get("value", "")

    def offsets(self, topics: Sequence[str], which: OffsetSpec) -> dict[TopicPartition, int]:
        partitions = [
            TopicPartition(topic["name"], partition["partition_index"])
            for topic in self._client.describe_topics(list(topics))
            for partition in topic["partitions"]
        ]
        found = self._client.list_partition_offsets(dict.fromkeys(partitions, which), IsolationLevel.READ_COMMITTED)
        return {partition: entry.offset for partition, entry in found.items()}

    def committed(self, group: str) -> dict[TopicPartition, int]:
        commits = self._client.list_group_offsets(group)[group]
        return {partition: commit.offset for partition, commit in commits.items() if commit.offset >= 0}

    def unfinished(self, group: str, topics: Sequence[str]) -> dict[TopicPartition, range]:
        """The offsets that a group has yet to commit. Their number is its lag."""
        done, starts = self.committed(group), self.offsets(topics, OffsetSpec.EARLIEST)
        ends = self.offsets(topics, OffsetSpec.LATEST)
        return {one: range(max(done.get(one, 0), starts.get(one, 0)), end) for one, end in ends.items()}

    def skip_backlog(self, group: str, topic: str) -> None:
        """Start a new group at the topic's end. Storing that place means that a restart skips nothing more."""
        if not any(partition.topic == topic for partition in self.committed(group)):
            self.commit(group, self.offsets([topic], OffsetSpec.LATEST))

    def commit(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        """For a group that has no members."""
        commits = {partition: OffsetAndMetadata(offset) for partition, offset in offsets.items()}
        for error in self._client.alter_group_offsets(group, commits).values():
            if error is not errors.NoError:
                raise error()

    def delete_finished(self, group: str, topic: str) -> None:
        if done := {one: offset for one, offset in self.committed(group).items() if one.topic == topic}:
            self._client.delete_records(done)

    def _create(self, name: str, settings: Mapping[str, str]) -> None:
        wanted = {name: {"num_partitions": self._cluster.partitions, "configs": dict(settings)}}
        reply: Any = self._client.create_topics(wanted, raise_errors=False)["topics"][0]
        error = errors.for_code(reply["error_code"])
        if error is errors.NoError:
            log.info("Created the topic %s", name)
        elif error is errors.TopicAlreadyExistsError:
            pass
        elif OPTIONAL & settings.keys():
            self._create(name, {key: value for key, value in settings.items() if key not in OPTIONAL})
        else:
            raise error(f"the topic {name} can't be created with {dict(settings)}: {reply['error_message']}")


def ensure_topics(cluster: Cluster, topics: Mapping[str, Mapping[str, str]]) -> None:
    """For a caller that needs the cluster's administration for nothing else."""
    with closing(Admin(cluster)) as admin:
        admin.ensure(topics)
