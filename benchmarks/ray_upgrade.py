"""Upgrades a model under load on two Ray nodes. All on loopback."""

import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import click
import psutil
from kafka import KafkaProducer

import ekphra
from benchmarks.photos import folder_argument, full_size
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.records import read_results
from ekphra_services.kafka.settings import Cluster
from scripts.broker import Broker, free_port
from scripts.processes import Server, renamed_model, wait_for
from scripts.ray_nodes import RayNodes


def upgrade(images: list[bytes]) -> None:
    """A second gateway brings the new model while a backlog is read, and then the first is stopped."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(scratch, free_port()))
        cluster = stack.enter_context(RayNodes({"num-cpus": 1}, {"num-cpus": 1}))
        replicas = "--ray-stage", "all:max=1", "--ray-stage", "encoder:cpus=0.6"
        options = "--ray", "--ray-address", "auto", *replicas, "--kafka", broker.address
        new_model = renamed_model(scratch / "new")
        ekphra.Captioner(new_model, device="cpu")
        old = stack.enter_context(Server(*options, env=cluster.env))
        wait_for(lambda: "topic ekphra.results" in old.log())
        with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
            for number, image in enumerate(images):
                producer.send("ekphra.requests", image, b"%d" % number)
        new = stack.enter_context(Server(*options, "--model", new_model, env=cluster.env))
        wait_for(lambda: new.metric("ekphra_results_total") > 0)
        print(f"replicas on each node: {_replicas(cluster)}")
        print(f"the old gateway's exit status: {old.stop()}; replicas then: {_replicas(cluster)}")
        reader = stack.enter_context(closing(Reader(Cluster(broker.address), "ekphra.results", {})))
        wait_for(lambda: new.metric("ekphra_kafka_lag_records") == 0)
        results = [result for result, _ in read_results(reader.records(follow=False))]
    lost = len(images) - len({result.id for result in results if not result.error})
    print(f"{len(images)} requests, {lost} lost, results by model: {dict(Counter(one.model for one in results))}")


def _replicas(cluster: RayNodes) -> list[int]:
    nodes = [one for one in psutil.Process(cluster.process.pid).children() if one.name() == "raylet"]
    return [sum("ServeReplica" in " ".join(one.cmdline()) for one in node.children()) for node in nodes]


@click.command(help=__doc__)
@folder_argument
@click.option("--images", "count", default=240, show_default=True, help="How many a run captions.")
def main(folder: Path, count: int) -> None:
    photos = full_size(folder)
    images = [photos[number % len(photos)].read_bytes() for number in range(count)]
    upgrade(images)


if __name__ == "__main__":
    main()
