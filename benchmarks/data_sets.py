"""`ekphra caption` on shards, Parquet and URLs beside a folder; and its start and memory as a table grows."""

import asyncio
import io
import json
import statistics
import subprocess
import tarfile
import tempfile
import threading
import time
import zipfile
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import click
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import web

from benchmarks.commands import EKPHRA
from benchmarks.photos import folder_argument, full_size, link
from scripts.broker import free_port

LATENCY = 0.2
WARM = 20  # results that come before the clock starts
SIZES = (10_000, 1_000_000)


def serve(photos: list[Path]) -> str:
    """A web server on loopback that waits before each answer."""

    async def answer(request: web.Request) -> web.Response:
        await asyncio.sleep(LATENCY)
        return web.Response(body=photos[int(request.match_info["number"]) % len(photos)].read_bytes())

    (app := web.Application()).router.add_get("/{number}.jpg", answer)
    options = {"host": "127.0.0.1", "port": free_port(), "handle_signals": False, "print": None}
    threading.Thread(target=web.run_app, args=[app], kwargs=options, daemon=True).start()
    return f"http://127.0.0.1:{options['port']}"


def forms(photos: list[Path], count: int, url: str, scratch: Path) -> dict[str, Path]:
    """The same images in each."""
    images = [photo.read_bytes() for photo in islice(cycle(photos), count)]
    with tarfile.open(scratch / "a.tar", "w") as shard, zipfile.ZipFile(scratch / "a.zip", "w") as archive:
        for number, image in enumerate(images):
            archive.writestr(f"{number:06}.jpg", image)
            for suffix, data in ("jpg", image), ("json", json.dumps({"key": number}).encode()), ("txt", b"A photo."):
                (header := tarfile.TarInfo(f"{number:06}.{suffix}")).size = len(data)
                shard.addfile(header, io.BytesIO(data))
    table = pa.table({"key": range(count), "image": [{"bytes": image, "path": None} for image in images]})
    pq.write_table(table, scratch / "a.parquet", row_group_size=100, use_dictionary=False)
    (scratch / "a.csv").write_text("key,url\n" + "".join(f"{n},{url}/{n}.jpg\n" for n in range(count)))
    names = {"a shard": "a.tar", "a zip file": "a.zip", "Parquet": "a.parquet", "URLs": "a.csv"}
    return {"a folder": link(photos, count, scratch / "a")} | {kind: scratch / name for kind, name in names.items()}


class Mark(NamedTuple):
    """The state of a run at one result."""

    seconds: float
    processor_seconds: float
    megabytes: int


def watch(path: Path, model: str, most: int, *options: str) -> list[Mark]:
    start, command = time.perf_counter(), [EKPHRA, "caption", path, "-q", "--json", "--model", model, "--device", "cpu"]
    with psutil.Popen([*command, *options], stdout=subprocess.PIPE) as run:
        marks = []
        for line in islice(run.stdout, most):
            assert "error" not in json.loads(line), line
            marks.append(Mark(time.perf_counter() - start, sum(run.cpu_times()[:2]), run.memory_info().rss >> 20))
        run.kill()
    return marks


def compare(paths: dict[str, Path], model: str, count: int, rounds: int) -> None:
    """The forms take turns, so that a drift in the machine's speed touches all alike."""
    runs = [{kind: watch(path, model, count)[WARM:] for kind, path in paths.items()} for _ in range(rounds)]
    rates = {
        kind: [(len(run[kind]) - 1) / (run[kind][-1].seconds - run[kind][0].seconds) for run in runs] for kind in paths
    }
    for kind, own in rates.items():
        share = statistics.median(own) / statistics.median(rates["a folder"])
        spent = [(run[kind][-1].processor_seconds - run[kind][0].processor_seconds) / len(run[kind]) for run in runs]
        print(f"{kind}: {', '.join(f'{rate:.1f}' for rate in own)} images/s, {share:.0%} of a folder's", end="; ")
        print(f"{1000 * statistics.median(spent):.1f} ms of processor an image", flush=True)


def grow(url: str, model: str, scratch: Path) -> None:
    """A shard of one in N goes through all the rows, and captions 50 or so."""
    for count in SIZES:
        table = pa.table({"key": range(count), "url": [f"{url}/{n}.jpg" for n in range(count)]})
        pq.write_table(table, scratch / "long.parquet")
        (scratch / "long.csv").write_text("key,url\n" + "".join(f"{n},{url}/{n}.jpg\n" for n in range(count)))
        for path in (scratch / "long.csv", scratch / "long.parquet"):
            (first,) = watch(path, model, 1)
            marks = watch(path, model, count, "--shard", f"0/{count // 50}")
            print(f"{count} rows of {path.suffix}: the first result in {first.seconds:.1f} s", end="; ")
            print(
                f"all listed in {marks[-1].seconds:.0f} s, with {max(mark.megabytes for mark in marks)} MB", flush=True
            )


@click.command(help=__doc__)
@folder_argument
@click.option("--only", "parts", type=click.Choice(["speed", "length"]), multiple=True, default=["speed", "length"])
@click.option("--model", default="fast", show_default=True)
@click.option("--images", default=500, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(folder: Path, parts: tuple[str, ...], model: str, images: int, rounds: int) -> None:
    url = serve(photos := full_size(folder))
    with tempfile.TemporaryDirectory() as scratch:
        if "speed" in parts:
            compare(forms(photos, images, url, Path(scratch)), model, images, rounds)
        if "length" in parts:
            grow(url, model, Path(scratch))


if __name__ == "__main__":
    main()
