"""The topics and groups of one run of neighbouring stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ekphra_services.kafka import admin
from ekphra_services.kafka.settings import Route


class Subscription(NamedTuple):
    group: str
    topics: Sequence[str]

    @classmethod
    def to(cls, topic: str) -> "Subscription":
        """One of Ekphra's own topics, which only the group of the same name reads."""
        return cls(topic, [topic])


@dataclass(frozen=True)
class Topology:
    route: Route
    stages: Sequence[str]
    pipeline: Sequence[str]
    model_id: str

    @property
    def first(self) -> bool:
        return self.stages[0] == self.pipeline[0]

    @property
    def source(self) -> Subscription:
        if self.first:
            return Subscription(self.route.first_group, self.route.inputs)
        return Subscription.to(self.route.before(self.stages[0], self.model_id))

    @property
    def retries(self) -> str | None:
        """Only the first stage fetches, and so parks."""
        return self.route.retries if self.first else None

    @property
    def next_stage(self) -> str | None:
        return dict(pairwise(self.pipeline)).get(self.stages[-1])

    @property
    def next_topic(self) -> str | None:
        return self.next_stage and self.route.before(self.next_stage, self.model_id)

    def required_topics(self) -> dict[str, dict[str, str]]:
        return {
            **dict.fromkeys(self.source.topics, admin.REQUESTS if self.first else admin.HANDOFFS),
            **dict.fromkeys(filter(None, [self.next_topic]), admin.HANDOFFS),
            self.route.results: admin.RESULTS,
            self.route.dead_letters: admin.DEAD_LETTERS,
        }
