"""Putting records on a broker, and reading what comes of them."""

import asyncio
import threading
import time
import uuid
from contextlib import closing
from dataclasses import replace
from functools import cache

from kafka import KafkaProducer

from ekphra.models.model import Model
from ekphra_services.engine.engine import STAGE_NAMES, Engine
from ekphra_services.inputs.sources import Sources
from ekphra_services.kafka import records
from ekphra_services.kafka.admin import DEAD_LETTERS, REQUESTS, Admin, ensure_topics
from ekphra_services.kafka.producer import Producer
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster, Route
from ekphra_services.kafka.worker import Worker, WorkerOptions
from tests.support.common import CAT, COFFEE, encoded, photo

IMAGES = [encoded(photo(path).reduce(2), "JPEG") for path in (CAT, COFFEE)]


load_model = cache(Model.load)


class LocalWorker:
    """A worker on a thread of this process."""

    def __init__(self, stages, model, route, options):
        engine = Engine(load_model(model), stages, {}, Sources(None), "cpu", threads=2)
        self.health, self._loop = engine.health, asyncio.new_event_loop()
        producer = Producer(route.cluster)
        self._worker = Worker(engine, stages, route, producer, options)

        def work():
            with closing(self._loop), closing(engine), closing(producer):
                self._loop.run_until_complete(self._worker.run(grace=60))
                self._loop.run_until_complete(engine.fetcher.close())

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._worker.stop)
            self._thread.join()


class Stream:
    """One test's own topics."""

    def __init__(self, address, serve=None, prefix=None, create=True):
        self.cluster = Cluster(address, prefix=prefix or f"test-{uuid.uuid4().hex[:8]}", partitions=3)
        self.route, self._serve = Route(self.cluster), serve
        self._workers = []
        self.options = ["--kafka", address, "--topic-prefix", self.cluster.prefix, "--partitions", 3]
        if create:
            self.create({self.route.requests: REQUESTS, self.route.results: {}, self.route.dead_letters: DEAD_LETTERS})

    def create(self, topics):
        ensure_topics(self.cluster, topics)

    def serve(self, *options, **keywords):
        return self._serve(*self.options, "--session-timeout", 6, *options, **keywords)

    def work(self, stages=STAGE_NAMES, model="fast", retry_seconds=3600, **route):
        options = WorkerOptions(session_seconds=6, retry_seconds=retry_seconds)
        self._workers.append(LocalWorker(stages, model, replace(self.route, **route), options))
        return self._workers[-1]

    def close(self):
        for worker in self._workers:
            worker.stop()

    def handoffs(self, runs):
        return [self.route.before(stages[0], load_model("fast").id) for stages in runs[1:]]

    def lag(self, topic=None, group=None):
        """Of the first stage, or on another topic, whose group has its name unless one is given."""
        with closing(Admin(self.cluster)) as admin:
            unfinished = admin.unfinished(group or topic or self.route.first_group, [topic or self.route.requests])
        return sum(map(len, unfinished.values()))

    def send(self, entries, topic=None, **options):
        with closing(KafkaProducer(bootstrap_servers=self.cluster.servers, max_request_size=2**25)) as producer:
            topic = topic or self.route.requests
            for sending in [producer.send(topic, value, key and key.encode(), **options) for key, value in entries]:
                sending.get(60)

    def send_photos(self, count, start=0):
        self.send((str(number), IMAGES[number % 2]) for number in range(start, start + count))

    def send_texts(self, count, start=0):
        """For stages that do no work."""
        self.send((str(number), b"%d" % number) for number in range(start, start + count))

    def check_texts(self, count):
        assert all(result.caption == result.id for result in self.results(count))
        assert self.read(self.route.dead_letters) == []

    def read(self, topic=None):
        with closing(Reader(self.cluster, topic or self.route.results, {})) as reader:
            return [records.Record.of(record) for record in reader.records(follow=False)]

    def results(self, count, topic=None):
        """Every result, once this many different ids have one."""
        found, deadline = [], time.monotonic() + 120
        with closing(Reader(self.cluster, topic or self.route.results, {})) as reader:
            while len({result.id for result in found}) < count:
                assert time.monotonic() < deadline, f"only {len(found)} results"
                found += [result for result, _ in records.read_results(reader.poll())]
        return found

    def check_photos(self, count, captioner):
        expected = [captioner.caption(image).to_dict() for image in IMAGES]
        for result in self.results(count):
            assert result.to_dict() == expected[int(result.id) % 2] | {"id": result.id}
        assert self.read(self.route.dead_letters) == []
