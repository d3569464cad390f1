"""Streams images through four services on a real broker while breaking each part, then accounts for every request."""

import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
from kafka import KafkaProducer

from benchmarks.photos import folder_argument
from ekphra_services.engine import STAGE_NAMES
from ekphra_services.kafka.admin import REQUESTS, ensure_topics
from ekphra_services.kafka.front import read_results
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster, Route
from scripts.broker import Broker, free_port
from scripts.processes import POISON, Server, renamed_model

SESSION_SECONDS, PATIENCE_SECONDS = 6, 300


class Run:
    def __init__(self, stack: ExitStack, photos: list[Path], count: int) -> None:
        self._stack, self._scratch = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._broker = stack.enter_context(Broker(self._scratch, free_port()))
        route = Route(Cluster(self._broker.address))
        ensure_topics(route.cluster, {route.requests: REQUESTS | {"max.message.bytes": str(2**27)}, route.results: {}})
        self.expected = _send(route, photos, count)
        self.results: dict[str, list] = defaultdict(list)
        self._reader = stack.enter_context(closing(Reader(route.cluster, route.results, {})))
        self._services = {name: self._serve(name) for name in STAGE_NAMES}

    def faults(self) -> dict[str, Callable[[], object]]:
        kills = {f"kill -9 the {name}": partial(self._kill, name) for name in STAGE_NAMES}
        return kills | {
            "kill -9 the broker": self._restart_broker,
            "a replica joins, the first freezes and thaws, and the replica leaves": self._freeze,
            "upgrade to another model": self._upgrade,
        }

    def wait(self, results: int) -> None:
        """Meanwhile restart whatever dies, as a supervisor would."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(self.results) < results and time.monotonic() < deadline:
            for result, _ in read_results(self._reader.poll()):
                self.results[result.id].append(result)
                deadline = time.monotonic() + PATIENCE_SECONDS
            for service in self._services.values():
                if service.process.poll() is not None:
                    service.start()

    def _serve(self, stage: str, *options: object) -> Server:
        options = ("--stages", stage, "--kafka", self._broker.address, "--session-timeout", SESSION_SECONDS, *options)
        return self._stack.enter_context(Server(*options, prelude=POISON))

    def _kill(self, stage: str) -> None:
        self._services[stage].kill()

    def _restart_broker(self) -> None:
        self._broker.kill()
        self._broker.start()

    def _freeze(self) -> None:
        self._services["replica"] = self._serve("encoder")
        self.wait(len(self.results) + 40)
        self._services["encoder"].process.send_signal(signal.SIGSTOP)
        time.sleep(2 * SESSION_SECONDS)
        self._services["encoder"].process.send_signal(signal.SIGCONT)
        self.wait(len(self.results) + 40)
        self._services.pop("replica").stop()

    def _upgrade(self) -> None:
        newer = renamed_model(self._scratch / "newer")
        self._services |= {f"newer {name}": self._serve(name, "--model", newer) for name in STAGE_NAMES}
        self.wait(len(self.results) + 40)
        self._services.pop("encoder").stop()


def _send(route: Route, photos: list[Path], count: int) -> dict[str, str | None]:
    """Return the error code that each id should get. The bad records go in halfway."""
    photo = photos[0].read_bytes()
    bad = [
        ("cut", photo[:5000], "corrupt_image"),
        ("junk", b"junk", "unsupported_format"),
        ("empty", b"", "empty"),
        ("oversized", bytes(70 * 2**20), "too_large"),
        ("poison", b"poison", "crashed"),
        (None, photo, None),
    ]
    good = [(str(number), photos[number % len(photos)].read_bytes(), None) for number in range(count)]
    expected = {}
    with closing(KafkaProducer(bootstrap_servers=route.cluster.servers, max_request_size=2**27)) as producer:
        for key, value, code in [*good[: count // 2], *bad, *good[count // 2 :]]:
            stored = producer.send(route.requests, value, key and key.encode()).get(60)
            expected[key or f"{stored.topic}/{stored.partition}/{stored.offset}"] = code
    return expected


@click.command(help=__doc__)
@folder_argument
@click.option("--images", "count", default=2000, show_default=True)
def main(folder: Path, count: int) -> None:
    with ExitStack() as stack:
        run, start = Run(stack, sorted(folder.glob("*.jpg")), count), time.monotonic()
        for number, (name, fault) in enumerate(run.faults().items(), 1):
            run.wait(count * number // 10)
            print(f"at {len(run.results)} results: {name}", flush=True)
            fault()
        run.wait(len(run.expected))
        seconds = time.monotonic() - start
    given = [result for results in run.results.values() for result in results]
    versions = Counter((identifier, model) for identifier, model, _ in {(r.id, r.model, r.to_json()) for r in given})
    problems = {
        "lost": len(run.expected.keys() - run.results.keys()),
        "wrong outcomes": sum((one.error and one.error.code) != run.expected[one.id] for one in given),
        "differing results from one model": sum(number > 1 for number in versions.values()),
    }
    print(f"{len(run.expected)} requests in {seconds:.0f} s: {len(given) - len(run.results)} repeated results")
    print(problems, "by model:", dict(Counter(one.model for one in given if not one.error)))
    sys.exit(any(problems.values()))


if __name__ == "__main__":
    main()
