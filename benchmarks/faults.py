"""Streams mixed records through four services on a real broker, breaks parts at random, and accounts for all.

With no folder of photos the stages do no work, so that the transport alone is under test.
"""

import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import count, pairwise
from pathlib import Path

import click
import psutil
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource

from benchmarks.photos import full_size, made_of
from ekphra.schema.items import Request
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.kafka import records
from ekphra_services.kafka.admin import REQUESTS, Admin, ensure_topics
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster, Route
from ekphra_services.wire import Reference
from scripts.broker import Broker, free_port
from scripts.image_host import ImageHost
from scripts.processes import NO_WORK, POISON, Server, renamed_model, wait_for

SESSION_SECONDS, RETRY_SECONDS, PATIENCE_SECONDS = 6, 60, 240
LARGEST_REQUEST, LARGEST_RESULT = 2**27, 20_000
SIZES = {"128 px JPEG": 0.2, "12 MP JPEG": 0.04, "48 MP JPEG": 0.005, "12 MP HEIC": 0.005, "12 MP PNG": 0.005}

Input = tuple[Request | Reference | bytes, str | None]  # with the error code that it should get


def photos(folder: Path, chance: random.Random) -> Iterator[Input]:
    paths, originals = sorted(folder.glob("*.jpg")), full_size(folder)
    others = [made_of(originals, kind) for kind in SIZES]
    bad = [(originals[0].read_bytes()[:9000], "corrupt_image"), (b"", "empty")]
    yield bytes(70 * 2**20), "too_large"
    while True:
        (path,) = chance.choices([*others, chance.choice(paths)], [*SIZES.values(), 1 - sum(SIZES.values())])
        yield chance.choice(bad) if chance.random() < 0.03 else (path.read_bytes(), None)


def inputs(images: Iterator[Input], good: ImageHost, bad: ImageHost, chance: random.Random) -> Iterator[Input]:
    heavy = Request(good.image, metadata={"ballast": "x" * LARGEST_RESULT})
    for number in count():
        shares = [
            (0.1, Reference(good.url), None),
            (0.002, Reference(f"{good.url}/{number}/flaky"), None),
            (0.005, Reference(f"{good.url}/404"), "not_found"),
            (0.004, Reference(f"{bad.url}/503"), "unavailable"),
            (0.002, Reference(f"{bad.url}/drip"), "unavailable"),
            (0.002, Reference("http://127.0.0.1:9/closed"), "unavailable"),
            (0.001, heavy, "too_large"),
            (0.01, b"junk", "unsupported_format"),
        ]
        weights = [share for share, *_ in shares]
        (chosen,) = chance.choices([*shares, None], [*weights, 1 - sum(weights)])
        yield chosen[1:] if chosen else next(images)


class Run:
    def __init__(self, stack: ExitStack, model: str, prelude: str, hosts: list[str]) -> None:
        self._stack, self._scratch = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._broker, self._model = stack.enter_context(Broker(self._scratch, free_port())), model
        route = self._route = Route(Cluster(self._broker.address))
        limits = {route.requests: LARGEST_REQUEST, route.results: LARGEST_RESULT}
        ensure_topics(route.cluster, {name: REQUESTS | {"max.message.bytes": str(n)} for name, n in limits.items()})
        self.expected: dict[str, str | None] = {}
        self.results: dict[str, list] = defaultdict(list)
        self.arrivals: list[float] = []  # of each request's first result
        self._producer = KafkaProducer(
            bootstrap_servers=self._broker.address, max_request_size=LARGEST_REQUEST, delivery_timeout_ms=600_000
        )
        stack.callback(self._producer.close)
        self._prelude, self._hosts = prelude, [f"--allow-uri={host}" for host in hosts]
        self._services = {name: self._serve(name, model) for name in STAGE_NAMES}
        self._spared = [self._serve(stages, model) for stages in ("encoder", "detector,attributes,decoder")]
        wait_for(lambda: all(service.http for service in (*self._services.values(), *self._spared)))
        threading.Thread(target=self._follow, daemon=True).start()

    def faults(self) -> dict[str, Callable[[], object]]:
        return {
            **{f"kill -9 the {name}": self._services[name].kill for name in STAGE_NAMES},
            "kill -9 the broker": self._restart_broker,
            "freeze an encoder": self._freeze,
            "add partitions": self._add_partitions,
            "refuse all results": self._refuse_results,
        }

    def send(self, item: Request | Reference | bytes, code: str | None) -> None:
        record = records.Record(None, item) if isinstance(item, bytes) else records.request_record(item)
        self.expected[key := str(len(self.expected))] = code
        self._producer.send(self._route.requests, record.value, key.encode(), list(record.headers))

    def supervise(self) -> None:
        for service in self._services.values():
            if service.process.poll() is not None:
                service.start()

    def drain(self) -> None:
        while len(self.results) < len(self.expected) or self.lag():
            if time.monotonic() > self.arrivals[-1] + PATIENCE_SECONDS:
                return
            self.supervise()
            time.sleep(2)

    def lag(self) -> int:
        route = self._route
        with closing(Admin(route.cluster)) as admin:
            groups = [(route.first_group, route.inputs), (route.retries, [route.retries])]
            return sum(len(offsets) for group in groups for offsets in admin.unfinished(*group).values())

    def dead_letters(self) -> set[str]:
        with closing(Reader(self._route.cluster, self._route.dead_letters, {})) as reader:
            return {record.key.decode() for record in reader.records(follow=False) if record.key}

    def memory(self) -> list[int]:
        """In MB, of the replicas that no fault touches."""
        return [psutil.Process(one.process.pid).memory_info().rss >> 20 for one in self._spared]

    def upgrade(self) -> None:
        newer = renamed_model(self._scratch / "newer", self._model)
        self._services |= {f"newer {name}": self._serve(name, newer) for name in STAGE_NAMES}
        wait_for(lambda: self._services["newer encoder"].http)
        for old in (self._services.pop("encoder"), *self._spared):
            old.stop()

    def _follow(self) -> None:
        reader = Reader(self._route.cluster, self._route.results, {})
        while True:
            for result, _ in records.read_results(reader.poll()):
                if result.id not in self.results:
                    self.arrivals.append(time.monotonic())
                self.results[result.id].append(result)

    def _serve(self, stages: str, model: str | Path) -> Server:
        options = ["--stages", stages, "--kafka", self._broker.address, "--model", model, *self._hosts]
        options += ["--session-timeout", SESSION_SECONDS, "--retry-seconds", RETRY_SECONDS]
        return self._stack.enter_context(Server(*options, prelude=self._prelude))

    def _restart_broker(self) -> None:
        self._broker.kill()
        self._broker.start()

    def _freeze(self) -> None:
        self._services["encoder"].process.send_signal(signal.SIGSTOP)
        time.sleep(2 * SESSION_SECONDS)
        self._services["encoder"].process.send_signal(signal.SIGCONT)

    def _add_partitions(self) -> None:
        with closing(KafkaAdminClient(bootstrap_servers=self._broker.address)) as client:
            topics = [topic for topic in client.describe_topics() if not topic["is_internal"]]
            client.create_partitions({topic["name"]: len(topic["partitions"]) + 1 for topic in topics})

    def _refuse_results(self) -> None:
        with closing(KafkaAdminClient(bootstrap_servers=self._broker.address)) as client:
            for limit, seconds in ((80, 10), (LARGEST_RESULT, 0)):
                client.alter_configs([ConfigResource("TOPIC", self._route.results, {"max.message.bytes": str(limit)})])
                time.sleep(seconds)


def feed(run: Run, items: Iterator[Input], total: int, rate: float) -> None:
    start = time.monotonic()
    for number in range(total):
        time.sleep(max(start + number / rate - time.monotonic(), 0))
        run.send(*next(items))


def break_things(run: Run, while_alive: threading.Thread, seconds: float, chance: random.Random) -> list[list[int]]:
    """Each fault comes once before any comes again. Return the memory that was sampled before each."""
    start, memory, names = time.monotonic(), [], list[str]()
    while while_alive.join(chance.uniform(0.5, 1.5) * seconds) or while_alive.is_alive():
        names = names or chance.sample(list(run.faults()), len(run.faults()))
        memory.append(run.memory())
        print(f"{time.monotonic() - start:.0f} s, {len(run.results)} results, {memory[-1]} MB: {names[-1]}", flush=True)
        run.faults()[names.pop()]()
        run.supervise()
    return [*memory, run.memory()]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False)
@click.option("--records", "total", default=100_000, show_default=True)
@click.option("--rate", default=200.0, show_default=True, help="Requests a second.")
@click.option("--fault-seconds", default=25.0, show_default=True, help="Between faults, on average.")
@click.option("--model", default="fast", show_default=True)
def main(folder: Path | None, total: int, rate: float, fault_seconds: float, model: str) -> None:
    chance, image = random.Random(0), full_size(folder)[0].read_bytes() if folder else b"fetched"
    images = photos(folder, chance) if folder else ((b"%d" % number, None) for number in count())
    with ExitStack() as stack:
        good, bad = (stack.enter_context(ImageHost(image)) for _ in range(2))
        run = Run(stack, model, POISON if folder else NO_WORK, [good.url, bad.url, "http://127.0.0.1:9"])
        items, last = inputs(images, good, bad, chance), total // 50
        feeding = threading.Thread(target=feed, args=(run, items, total - last - 1, rate), daemon=True)
        feeding.start()
        memory = break_things(run, feeding, fault_seconds, random.Random(1))
        gap = max(later - earlier for earlier, later in pairwise([*run.arrivals, time.monotonic()]))
        run.upgrade()
        run.send(b"poison", "crashed")
        feed(run, items, last, rate)
        run.drain()
        letters, lag = run.dead_letters(), run.lag()
    given = [result for results in list(run.results.values()) for result in results]
    captions = {(one.id, one.model, one.to_json()) for one in given if not one.error}
    wrong = Counter(
        (run.expected[one.id], code) for one in given if (code := one.error and one.error.code) != run.expected[one.id]
    )
    problems = {
        "lost": len(run.expected.keys() - run.results.keys()),
        "uncommitted": lag,
        "wrong outcomes (expected, given)": dict(wrong),
        "errors with no dead letter": len({one.id for one in given if one.error} - letters),
        "differing captions from one model": len(captions) - len({one[:2] for one in captions}),
    }
    print(f"{len(run.expected)} requests, {len(given) - len(run.results)} duplicated results, {problems}")
    print(f"longest time without a new result: {gap:.1f} s")
    for name, sizes in zip(("an encoder", "the later stages"), zip(*memory, strict=True), strict=True):
        print(f"memory of {name}: {sizes[0]} MB at first, {max(sizes)} at most, {sizes[-1]} at the end")
    sys.exit(any(problems.values()))


if __name__ == "__main__":
    main()
