"""What one gateway and one consumer sustain when the model costs nothing. All on loopback."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import psutil
from kafka import KafkaProducer

from benchmarks import interfaces
from benchmarks.photos import folder_argument, full_size
from ekphra.images.decode import read_pixels, save_pixels
from ekphra_services.kafka.admin import REQUESTS, ensure_topics
from ekphra_services.kafka.settings import Cluster
from scripts.broker import Broker, free_port
from scripts.processes import Server, wait_for

WARM = 300

# A prelude: each stage works once, and then repeats that outcome, which so has a true size.
FREE = """
from dataclasses import replace
from ekphra.stages import STAGES
from ekphra.stages.base import Batch
def repeating(process, first):
    def repeat(self, batch):
        first or first.append(process(self, replace(batch, items=batch.items[:1])))
        return replace(first[0], items=[replace(first[0].items[0], id=item.id) for item in batch.items])
    return repeat
for stage in STAGES:
    stage.process = repeating(stage.process, [])
STAGES[0].prepare = lambda self, item, read=STAGES[0].prepare, first=[]: replace(
    (first or first.append(read(self, item)) or first)[0], id=item.id
)
"""


def report(name: str, server: Server, work: Callable[[], object]) -> None:
    """The load and the broker share the cores, so the server's own processor time is the surer figure."""
    process = psutil.Process(server.process.pid)

    def now() -> tuple[float, float, float]:
        return server.metric("ekphra_results_total", outcome="ok"), time.perf_counter(), sum(process.cpu_times()[:2])

    before = now()
    work()
    images, seconds, busy = (end - start for start, end in zip(before, now(), strict=True))
    memory = process.memory_info().rss >> 20
    print(f"{name}: {images / seconds:.0f} images/s, {1000 * busy / images:.2f} ms of processor an image, {memory} MB")


def measure(name: str, options: list[str], images: list[bytes], broker: Broker, callers: int = 32) -> None:
    print(f"{name}: {sum(map(len, images)) // len(images) >> 10} KB an image")
    cluster = Cluster(broker.address, prefix=name)
    with Server(
        *options, "--kafka", broker.address, "--topic-prefix", name, "--no-create-topics", prelude=FREE
    ) as server:
        for interface, call in interfaces.callers(server).items():
            interfaces.rate(call, images[:WARM], callers)
            report(f"{name}, {interface}", server, partial(interfaces.rate, call, images, callers))

        # The consumer waits for its last topic, so that the whole backlog is there when it starts.
        ensure_topics(cluster, {cluster.topic("requests"): REQUESTS})
        with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
            for number, image in enumerate(images * 2):
                producer.send(cluster.topic("requests"), image, b"%d" % number)
        ensure_topics(cluster, {cluster.topic("results"): {}, cluster.topic("dead-letters"): {}})

        def reach(count: int) -> None:
            wait_for(lambda: server.metric("ekphra_results_total", transport="kafka") >= count)

        reach(WARM)
        report(f"{name}, Kafka", server, partial(reach, 2 * len(images)))


@click.command(help=__doc__)
@folder_argument
@click.option("--images", "count", default=4000, show_default=True, help="Calls in a timed run.")
def main(folder: Path, count: int) -> None:
    photos = [path.read_bytes() for path in full_size(folder)]
    images = [photos[number % len(photos)] for number in range(count)]
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch), free_port()) as broker:
        measure("alone", [], images, broker)
        measure(
            "small", [], [save_pixels(read_pixels(one, 320), "JPEG") for one in photos[:200]] * (count // 200), broker
        )
        # As many items at once as a GPU replica takes, so that calls are shared.
        measure("ray", ["--ray", "--ray-stage", "all:max=1,threads=64"], images, broker, callers=128)


if __name__ == "__main__":
    main()
