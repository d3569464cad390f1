"""Times Python, gRPC, HTTP, Kafka and Ray Serve, and overloads a server. All on loopback."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from timeit import timeit

import grpc
import psutil
import urllib3

import ekphra
from benchmarks.commands import Rates, seconds
from benchmarks.photos import KINDS, link, made_of
from ekphra.runtimes import usable_cores
from ekphra_services.engine.engine import STAGE_NAMES
from ekphra_services.kafka.reader import Reader
from ekphra_services.kafka.settings import Cluster
from ekphra_services.rpc.contract import CAPTION_SERVICE, stub
from ekphra_services.v1.caption_service_pb2 import CaptionRequest
from scripts.broker import Broker, free_port
from scripts.processes import Server

CALLERS, LONE_CALLS, OVERLOAD, OVERLOAD_SECONDS, SIZE_SECONDS = 16, 15, 10, 10, 8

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


def kafka_rate(photos: list[Path], model: str, count: int, services: Sequence[str]) -> float:
    """From the start of `ekphra submit` to the last result, once a first few images have been through."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(scratch, free_port()))
        options = "--kafka", broker.address, "--model", model
        for stages in services:
            stack.enter_context(Server("--stages", stages, *options))
        reader = None
        for name, size in (("warm", 24), ("timed", count)):
            folder, start, seen = link(photos, size, scratch / name), time.perf_counter(), set()
            seconds("submit", folder, *options)
            reader = reader or stack.enter_context(closing(Reader(Cluster(broker.address), "ekphra.results", {})))
            while len(seen) < size:
                seen.update(record.key for record in reader.poll())
        return count / (time.perf_counter() - start)


def ray_rate(images: list[bytes], model: str) -> float:
    """Once it has grown to an encoder on each core."""
    with Server("--ray", "--model", model) as server:
        call, start = callers(server)["gRPC"], time.perf_counter()
        while server.metric("ekphra_ray_replicas", stage="encoder") < usable_cores():
            rate(call, images[: 4 * CALLERS], CALLERS)
        print(f"{model}, Ray Serve: an encoder on each core after {time.perf_counter() - start:.0f} s of load")
        served, family = rate(call, images, CALLERS), psutil.Process(server.process.pid).children(recursive=True)
        print(f"{model}, Ray Serve: its processes hold {sum(one.memory_full_info().pss for one in family) >> 20} MB")
        return served


def serving(photos: list[Path], model: str, count: int) -> Rates:
    captioner = ekphra.Captioner(model, device="cpu")
    images = [photos[number % len(photos)].read_bytes() for number in range(count)]
    yield "Python", (capacity := rate(captioner.caption, images, captioner.threads))
    with Server("--model", model) as server:
        calls = callers(server)
        for name, value in lone_milliseconds({"Python": captioner.caption, **calls}, images).items():
            print(f"{model}, a lone call by {name}: {value:.1f} ms")
        for name, call in calls.items():
            yield name, rate(call, images, CALLERS)
            print(f"{model}, {name} at {OVERLOAD} times capacity: {overload(call, images, capacity, server)}")
    yield "Kafka, one process", kafka_rate(photos, model, count, [",".join(STAGE_NAMES)])
    yield "Kafka, four services", kafka_rate(photos, model, count, STAGE_NAMES)
    yield "Ray Serve", ray_rate(images, model)


def sizes(photos: list[Path], model: str) -> Rates:
    """In Python, for some seconds each."""
    captioner = ekphra.Captioner(model, device="cpu")

    def lasting(paths: list[Path]) -> float:
        taken = timeit(lambda: rate(captioner.caption, paths[:1] * captioner.threads, captioner.threads), number=1)
        count = captioner.threads * math.ceil(SIZE_SECONDS / taken)
        return rate(captioner.caption, list(islice(cycle(paths), count)), captioner.threads)

    files = {kind: made_of(photos, kind) for kind in KINDS}
    yield "COCO's JPEGs", lasting(photos)
    for kind, path in files.items():
        yield f"{kind}, {path.stat().st_size >> 10} KB", lasting([path])
