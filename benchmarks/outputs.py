"""An output's memory, first result and resuming as a job grows; and Ray Data's rate beside one process. For Linux."""

import subprocess
import sys
import tempfile
import time
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import click
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.commands import EKPHRA
from benchmarks.photos import folder_argument, full_size, link

# The whole command, which loads its model, but whose stages then give every image the first one's result.
IDLE = """
import dataclasses, sys
from ekphra import Captioner
from ekphra_services.cli import main

real, first, photo = Captioner.run, [], sys.argv.pop(1)

def run(self, batch):
    first[:] = first or real(self, [dataclasses.replace(batch[0], image=photo)])
    return [dataclasses.replace(first[0], id=one.id, metadata=one.metadata) for one in batch]

Captioner.run = run
main()
"""
POLL_SECONDS = 0.05
WARM = 0.15  # of the results, which come before the clock starts


def has_rows(output: Path) -> bool:
    return (output.is_file() and output.stat().st_size > 0) or any(output.parent.glob(f"{output.name}*/*.parquet"))


def watch(command: Sequence[str | Path], output: Path) -> tuple[float, float, int]:
    """The seconds until the output has a row and until the end, and the most megabytes in use."""
    start, first, memory = time.perf_counter(), 0.0, 0
    with psutil.Popen(command) as run:
        while run.poll() is None:
            memory = max(memory, run.memory_info().rss >> 20)
            first = first or (time.perf_counter() - start if has_rows(output) else 0)
            time.sleep(POLL_SECONDS)
    assert run.returncode == 0
    return first, time.perf_counter() - start, memory


def grow(photo: Path, model: str, count: int, name: str, scratch: Path) -> None:
    table, output = scratch / f"{count}.in.parquet", scratch / f"{count}-{name}"
    rows = {"sku": range(count), "price": [number / 100 for number in range(count)], "image": [b"unread"] * count}
    pq.write_table(pa.table(rows), table, row_group_size=10_000)
    options = "--model", model, "--device", "cpu", "--id-column", "sku", "--quiet", "--output", output
    command = sys.executable, "-c", IDLE, photo, "caption", table, *options
    first, seconds, memory = watch(command, output)
    print(f"{count} rows to {name}: the first in {first:.1f} s, all in {seconds:.0f} s, {memory} MB", end="; ")
    _, seconds, memory = watch(command, output)
    print(f"resumed in {seconds:.0f} s, {memory} MB", flush=True)


def rate(folder: Path, count: int, model: str, *options: str) -> float:
    start, command = (
        time.perf_counter(),
        [EKPHRA, "caption", folder, "--model", model, "--device", "cpu", "-q", *options],
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        times = [time.perf_counter() - start for _ in run.stdout]
    assert run.returncode == 0 and len(times) == count
    warm = bisect_right(times, times[round(WARM * count)] + POLL_SECONDS) - 1  # Ray's results come in blocks
    steady = (count - 1 - warm) / (times[-1] - times[warm])
    whole, name = time.perf_counter() - start, " ".join(options) or "one process"
    print(f"{name}: {steady:.1f} images/s; the first in {times[0]:.0f} s, all in {whole:.0f} s")
    return steady


@click.command(help=__doc__)
@folder_argument
@click.option("--only", "parts", type=click.Choice(["length", "ray"]), multiple=True, default=["length", "ray"])
@click.option("--model", default="fast", show_default=True)
@click.option("--rows", "counts", multiple=True, default=[10_000, 1_000_000], show_default=True)
@click.option("--output", "names", multiple=True, default=["out.jsonl", "out.parquet"], show_default=True)
@click.option("--images", default=2000, show_default=True, help="For Ray Data.")
def main(folder: Path, parts: list[str], model: str, counts: list[int], names: list[str], images: int) -> None:
    photos = full_size(folder)
    with tempfile.TemporaryDirectory() as scratch:
        for name in names if "length" in parts else ():
            for count in counts:
                grow(photos[0], model, count, name, Path(scratch))
        if "ray" in parts:
            many = link(photos, images, Path(scratch, "many"))
            alone, on_ray = rate(many, images, model), rate(many, images, model, "--ray")
            print(f"Ray Data has {on_ray / alone:.0%} of one process's rate")


if __name__ == "__main__":
    main()
