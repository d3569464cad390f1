"""Putting records on a broker, and reading what comes of them."""

import time
import uuid
from contextlib import closing

from kafka import KafkaProducer

from ekphra_services.kafka import records
from ekphra_services.kafka.admin import DEAD_LETTERS, REQUESTS, ensure_topics
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster, Route
from tests.support.common import CAT, COFFEE, encoded, photo

IMAGES = [encoded(photo(path).reduce(2), "JPEG") for path in (CAT, COFFEE)]


class Stream:
    """One test's own topics."""

    def __init__(self, address, serve=None, prefix=None, create=True):
        self.cluster = Cluster(address, prefix=prefix or f"test-{uuid.uuid4().hex[:8]}", partitions=3)
        self.route, self._serve = Route(self.cluster), serve
        self.options = ["--kafka", address, "--topic-prefix", self.cluster.prefix, "--partitions", 3]
        if create:
            self.create({self.route.requests: REQUESTS, self.route.results: {}, self.route.dead_letters: DEAD_LETTERS})

    def create(self, topics):
        ensure_topics(self.cluster, topics)

    def serve(self, *options, **keywords):
        return self._serve(*self.options, "--session-timeout", 6, *options, **keywords)

    def send(self, entries, topic=None, **options):
        with closing(KafkaProducer(bootstrap_servers=self.cluster.servers, max_request_size=2**25)) as producer:
            for key, value in entries:
                producer.send(topic or self.route.requests, value, key and key.encode(), **options).get(60)

    def send_photos(self, count, start=0):
        self.send((str(number), IMAGES[number % 2]) for number in range(start, start + count))

    def read(self, topic=None):
        with closing(Reader(self.cluster, topic or self.route.results, {})) as reader:
            return [records.Record.of(record) for record in reader.records(follow=False)]

    def results(self, count, topic=None):
        """Every result, once this many different ids have one."""
        found, deadline = [], time.monotonic() + 240
        with closing(Reader(self.cluster, topic or self.route.results, {})) as reader:
            while len({result.id for result in found}) < count:
                assert time.monotonic() < deadline, f"only {len(found)} results"
                found += [records.read_result(records.Record.of(record)) for record in reader.poll()]
        return found

    def check_photos(self, count, captioner):
        expected = [captioner.caption(image).to_dict() for image in IMAGES]
        for result in self.results(count):
            assert result.to_dict() == expected[int(result.id) % 2] | {"id": result.id}
        assert self.read(self.route.dead_letters) == []
