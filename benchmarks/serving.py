"""Times gRPC, HTTP and four services on Kafka beside the library, then overloads a server. All on loopback."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import click
import grpc
import psutil
import urllib3

import ekphra
from benchmarks.photos import folder_argument, full_size, link
from ekphra_services.engine import STAGE_NAMES
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster
from ekphra_services.rpc.contract import CAPTION_SERVICE, stub
from ekphra_services.v1.caption_service_pb2 import CaptionRequest
from scripts.broker import Broker, free_port
from scripts.processes import Server

CALLERS, LONE_CALLS, OVERLOAD, OVERLOAD_SECONDS = 16, 30, 10, 20

Call = Callable[[bytes], object]  # true if the image was captioned, false if it was refused


def callers(server: Server) -> dict[str, Call]:
    caption = stub(grpc.insecure_channel(server.grpc), CAPTION_SERVICE.methods_by_name["Caption"])
    pool = urllib3.connection_from_url(server.http, maxsize=256, retries=False)

    def by_grpc(image: bytes) -> bool:
        code = caption.future(CaptionRequest(image=image)).code()
        return {grpc.StatusCode.OK: True, grpc.StatusCode.RESOURCE_EXHAUSTED: False}[code]

    def by_http(image: bytes) -> bool:
        return {200: True, 429: False}[pool.request("POST", "/v1/caption", body=image).status]

    return {"gRPC": by_grpc, "HTTP": by_http}


def timed(call: Call, image: bytes) -> tuple[object, float, float]:
    """The outcome, its start and its end."""
    start = time.perf_counter()
    return call(image), start, time.perf_counter()


def rate(call: Call, images: list[bytes], threads: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        assert all(pool.map(call, images))
    return len(images) / (time.perf_counter() - start)


def lone_milliseconds(calls: dict[str, Call], images: list[bytes]) -> dict[str, float]:
    """The interfaces take turns on each image, so that a drift in the machine's speed touches all alike."""
    runs = [{name: timed(call, image) for name, call in calls.items()} for image in images[:LONE_CALLS]]
    return {name: 1000 * statistics.median(run[name][2] - run[name][1] for run in runs) for name in calls}


def overload(call: Call, images: list[bytes], capacity: float, server: Server) -> str:
    count, start, futures, memory = round(OVERLOAD * capacity * OVERLOAD_SECONDS), time.perf_counter(), [], []
    with ThreadPoolExecutor(256) as pool:
        for number in range(1, count + 1):
            time.sleep(max(start + number / count * OVERLOAD_SECONDS - time.perf_counter(), 0))
            futures.append(pool.submit(timed, call, images[number % len(images)]))
            if number % (count // 4) == 0:
                memory.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
    outcomes = [future.result() for future in futures]
    served = sum(bool(ok) and end < start + OVERLOAD_SECONDS for ok, _, end in outcomes) / OVERLOAD_SECONDS
    refusals = statistics.quantiles([1000 * (end - begun) for ok, begun, end in outcomes if not ok], n=100)
    return f"{served:.2f} images/s, refusals in {refusals[49]:.1f} ms (p99 {refusals[98]:.0f}), {memory} MB"


def kafka_rate(photos: list[Path], count: int) -> float:
    """From the start of `ekphra submit` to the last result, once a first few images have been through."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(scratch, free_port()))
        for name in STAGE_NAMES:
            stack.enter_context(Server("--stages", name, "--kafka", broker.address))
        reader = None
        for name, size in (("warm", 24), ("timed", count)):
            folder, start, seen = link(photos, size, scratch / name), time.perf_counter(), set()
            submit = [sys.executable, "-m", "ekphra_services", "submit", folder, "--kafka", broker.address]
            subprocess.run(submit, check=True, capture_output=True)
            reader = reader or stack.enter_context(closing(Reader(Cluster(broker.address), "ekphra.results", {})))
            while len(seen) < size:
                seen.update(record.key for record in reader.poll())
        return count / (time.perf_counter() - start)


@click.command(help=__doc__)
@folder_argument
@click.option("--images", "count", default=240, show_default=True, help="How many a timed run captions.")
def main(folder: Path, count: int) -> None:
    photos, captioner = full_size(folder), ekphra.Captioner(device="cpu")
    images = [photos[number % len(photos)].read_bytes() for number in range(count)]
    before = rate(captioner.caption, images, captioner.threads)
    with Server() as server:
        calls = callers(server)
        for name, value in lone_milliseconds({"in process": captioner.caption, **calls}, images).items():
            print(f"a lone call, {name}: {value:.1f} ms")
        rates = {name: rate(call, images, CALLERS) for name, call in calls.items()}
        for name, call in calls.items():
            print(f"{OVERLOAD} times capacity, {name}: {overload(call, images, before, server)}")
    rates["four services and Kafka"] = kafka_rate(photos, count)
    after = rate(captioner.caption, images, captioner.threads)
    print(f"in process: {before:.2f} images/s before, {after:.2f} after")
    for name, value in rates.items():
        print(f"{name}: {value:.2f} images/s, {2 * value / (before + after):.0%}")


if __name__ == "__main__":
    main()
