"""Streams mixed images through four services on a real broker, breaks parts at random, and accounts for all."""

import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
import psutil
from kafka import KafkaProducer

from benchmarks.photos import folder_argument, full_size, made_of
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.kafka.admin import REQUESTS, ensure_topics
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.records import read_results
from ekphra_services.kafka.settings import Cluster, Route
from scripts.broker import Broker, free_port
from scripts.processes import POISON, Server, renamed_model

SESSION_SECONDS, PATIENCE_SECONDS, FAULT_SECONDS = 6, 300, 45
LARGEST = 2**27
BAD_SHARE = 0.05
SIZES = {"128 px JPEG": 0.2, "12 MP JPEG": 0.04, "48 MP JPEG": 0.005, "12 MP HEIC": 0.005, "12 MP PNG": 0.005}

Input = tuple[bytes, str | None]  # with the error code that it should get


def inputs(folder: Path, chance: random.Random) -> Iterator[Input]:
    photos, originals = sorted(folder.glob("*.jpg")), full_size(folder)
    others = [made_of(originals, kind) for kind in SIZES]
    bad = [(originals[0].read_bytes()[:9000], "corrupt_image"), (b"junk", "unsupported_format"), (b"", "empty")]
    yield bytes(70 * 2**20), "too_large"
    while True:
        (path,) = chance.choices([*others, chance.choice(photos)], [*SIZES.values(), 1 - sum(SIZES.values())])
        yield chance.choice(bad) if chance.random() < BAD_SHARE else (path.read_bytes(), None)


class Run:
    def __init__(self, stack: ExitStack, model: str) -> None:
        self._stack, self._scratch = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._broker, self._model = stack.enter_context(Broker(self._scratch, free_port())), model
        route = self._route = Route(Cluster(self._broker.address))
        ensure_topics(
            route.cluster, {route.requests: REQUESTS | {"max.message.bytes": str(LARGEST)}, route.results: {}}
        )
        self.expected: dict[str, str | None] = {}
        self.results: dict[str, list] = defaultdict(list)
        self._producer = KafkaProducer(bootstrap_servers=self._broker.address, max_request_size=LARGEST)
        stack.callback(self._producer.close)
        self._reader = stack.enter_context(closing(Reader(route.cluster, route.results, {})))
        self._services = {name: self._serve(name, model) for name in STAGE_NAMES}
        self._spared = [self._serve(stages, model) for stages in ("encoder", "detector,attributes,decoder")]

    def faults(self) -> dict[str, Callable[[], object]]:
        kills = {f"kill -9 the {name}": self._services[name].kill for name in STAGE_NAMES}
        return kills | {"kill -9 the broker": self._restart_broker, "freeze an encoder": self._freeze}

    def send(self, value: bytes, code: str | None) -> None:
        self._producer.send(self._route.requests, value, key := b"%d" % len(self.expected)).get(PATIENCE_SECONDS)
        self.expected[key.decode()] = code

    def tend(self) -> None:
        """Take in results, and restart whatever has died, as a supervisor would."""
        for result, _ in read_results(self._reader.poll()):
            self.results[result.id].append(result)
        for service in self._services.values():
            if service.process.poll() is not None:
                service.start()

    def drain(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(self.results) < len(self.expected) and time.monotonic() < deadline:
            self.tend()

    def memory(self) -> list[int]:
        """In MB, of the replicas that no fault touches."""
        return [psutil.Process(one.process.pid).memory_info().rss >> 20 for one in self._spared]

    def upgrade(self) -> None:
        newer = renamed_model(self._scratch / "newer", self._model)
        self._services |= {f"newer {name}": self._serve(name, newer) for name in STAGE_NAMES}
        for old in (self._services.pop("encoder"), *self._spared):
            old.stop()

    def _serve(self, stages: str, model: str | Path) -> Server:
        options = "--stages", stages, "--kafka", self._broker.address, "--session-timeout", SESSION_SECONDS
        return self._stack.enter_context(Server(*options, "--model", model, prelude=POISON))

    def _restart_broker(self) -> None:
        self._broker.kill()
        self._broker.start()

    def _freeze(self) -> None:
        self._services["encoder"].process.send_signal(signal.SIGSTOP)
        time.sleep(2 * SESSION_SECONDS)
        self._services["encoder"].process.send_signal(signal.SIGCONT)


def stream(run: Run, images: Iterator[Input], rate: float, seconds: float) -> None:
    start, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        while sent < elapsed * rate:
            run.send(*next(images))
            sent += 1
        run.tend()


@click.command(help=__doc__)
@folder_argument
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--rate", default=3.0, show_default=True, help="Requests a second.")
@click.option("--model", default="default", show_default=True)
def main(folder: Path, minutes: float, rate: float, model: str) -> None:
    chance, faults = random.Random(0), Counter()
    with ExitStack() as stack:
        run, start = Run(stack, model), time.monotonic()
        flow = partial(stream, run, inputs(folder, chance), rate)
        while (elapsed := time.monotonic() - start) < 60 * minutes:
            flow(chance.uniform(0.5, 1.5) * FAULT_SECONDS)
            name, fault = chance.choice(list(run.faults().items()))
            print(f"{elapsed / 60:.0f} min, {len(run.results)} results, {run.memory()} MB: {name}", flush=True)
            fault()
            faults[name] += 1
        run.upgrade()
        run.send(b"poison", "crashed")
        flow(FAULT_SECONDS)
        run.drain()
    given = [result for results in run.results.values() for result in results]
    versions = Counter((identifier, model) for identifier, model, _ in {(r.id, r.model, r.to_json()) for r in given})
    problems = {
        "lost": len(run.expected.keys() - run.results.keys()),
        "wrong outcomes": sum((one.error and one.error.code) != run.expected[one.id] for one in given),
        "differing results from one model": sum(number > 1 for number in versions.values()),
    }
    print(f"{len(run.expected)} requests, {len(given) - len(run.results)} repeated results, {dict(faults)}")
    print(problems, "by model:", dict(Counter(one.model for one in given if not one.error)))
    sys.exit(any(problems.values()))


if __name__ == "__main__":
    main()
