"""A one-node Apache Kafka on loopback, from its Maven jars. It needs Java 17 and Maven, and no Docker."""

import socket
import subprocess
import sys
import time
from pathlib import Path

from ekphra.system.files import cache_folder

VERSION = "4.3.1"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.kafka", "kafka-tools", VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.4"),
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def java(*arguments: str | Path) -> list[str | Path]:
    """The command line that runs one of Kafka's classes. The jars are downloaded on first use."""
    folder = cache_folder("kafka", VERSION)
    if not (folder / "jars").exists():
        dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>ekphra</groupId><artifactId>broker</artifactId>"
            f"<version>1</version><dependencies>{''.join(dependency.format(*one) for one in ARTIFACTS)}"
            "</dependencies></project>"
        )
        download = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
        subprocess.run(download, cwd=folder, check=True)
        (folder / "partial").rename(folder / "jars")
    # The quick compiler alone starts faster, and leaves more of the processor to captioning.
    return ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", folder / "jars/*", *arguments]


class Broker:
    def __init__(self, folder: Path, port: int, listeners: tuple[str, ...] = (), /, **extra: str) -> None:
        self.address, self._folder = f"127.0.0.1:{port}", folder
        controller, public = f"127.0.0.1:{free_port()}", ",".join([f"PLAINTEXT://{self.address}", *listeners])
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{public},CONTROLLER://{controller}",
            "advertised.listeners": public,
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        (folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in (settings | extra).items()))
        if not (folder / "data").exists():
            prepare = java("kafka.tools.StorageTool", "format", "--cluster-id=ekphra", "-c", "server.properties")
            subprocess.run(prepare, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        log = self._folder / "broker.log"
        with log.open("w") as file:
            command = java("-Dlog4j2.level=INFO", "kafka.Kafka", "server.properties")
            self.process = subprocess.Popen(command, cwd=self._folder, stdout=file, stderr=file)
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka didn't start: see {log}")
            time.sleep(0.2)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Broker":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


if __name__ == "__main__":
    data = cache_folder("kafka", "broker")
    broker = Broker(data, int(sys.argv[1]) if sys.argv[1:] else 9092)
    broker.start()
    print(f"Kafka is at {broker.address}, with its records in {data}. Ctrl-C stops it.", flush=True)
    try:
        broker.process.wait()
    except KeyboardInterrupt:
        broker.process.terminate()
        broker.process.wait()
