"""Start-up and memory as a folder grows; and the largest images, under a cap on memory. For Linux."""

import io
import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
import psutil
from PIL import Image

from benchmarks.commands import EKPHRA
from benchmarks.photos import folder_argument, full_size, link, made_of
from ekphra.images.limits import MAX_BYTES, MAX_PIXELS

OPTIONS = "--model", "fast", "--device", "cpu", "--json"
FAR = 300  # images of a folder that are captioned


def finish(*arguments: str | Path, cap: int = resource.RLIM_INFINITY) -> tuple[list[dict], str]:
    """The results, and the time and the peak memory."""
    start, command = time.perf_counter(), ["prlimit", f"--data={cap}", EKPHRA, "caption", *arguments, *OPTIONS]
    with tempfile.NamedTemporaryFile("r") as usage:
        done = subprocess.run(["time", "-q", "-f%M", "-o", usage.name, *command], capture_output=True)
        cost = f"{time.perf_counter() - start:.1f} s, {int(usage.read()) >> 10} MB, exit status {done.returncode}"
    return list(map(json.loads, done.stdout.splitlines())), cost


def grow(thumbnail: Path, count: int, scratch: Path) -> None:
    folder = link([thumbnail], count, scratch / str(count))
    start = time.perf_counter()
    with psutil.Popen([EKPHRA, "caption", folder, *OPTIONS], stdout=subprocess.PIPE) as run:
        marks = [(line, time.perf_counter(), run.memory_info().rss >> 20) for line in islice(run.stdout, FAR)]
        run.kill()
    print(f"{count} files: the first result in {marks[0][1] - start:.1f} s; {marks[20][2]} MB, then {marks[-1][2]}")


def largest(photo: Path) -> Iterator[tuple[str, bytes]]:
    def saved(mode: str, form: str, side: int = int(MAX_PIXELS**0.5), **options: object) -> bytes:
        image, file = Image.new(mode, (side, side)), io.BytesIO()
        image.paste(Image.open(photo).convert(mode).resize((2000, 2000)))
        image.save(file, form, **options)
        return file.getvalue()

    yield "a 64 MB JPEG", photo.read_bytes().ljust(MAX_BYTES, b"\0")
    yield "a byte more", photo.read_bytes().ljust(MAX_BYTES + 1, b"\0")
    yield "a 250 MP JPEG", saved("RGB", "JPEG")
    yield "a 250 MP progressive JPEG", saved("RGB", "JPEG", progressive=True)
    yield "a 250 MP PNG", saved("RGB", "PNG", compress_level=1)
    yield "a 250 MP transparent PNG", saved("RGBA", "PNG", compress_level=1)
    yield "a 250 MP 16-bit PNG", saved("I;16", "PNG", compress_level=1)
    yield "a 256 MP PNG", saved("L", "PNG", 16000, compress_level=1)


@click.command(help=__doc__)
@folder_argument
@click.option("--cap", "caps", multiple=True, default=[1024, 3072], show_default=True, help="In MB.")
def main(folder: Path, caps: list[int]) -> None:
    photos = full_size(folder)
    finish(photos[0])
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1000, 100_000):
            grow(made_of(photos, "128 px JPEG"), count, Path(scratch))
        for name, content in largest(photos[0]):
            paths = [Path(scratch, copy) for copy in "ab"]
            for path in paths:
                path.write_bytes(content)
            for cap in caps:
                results, cost = finish(*paths, photos[0], cap=cap << 20)
                outcomes = [one["error"]["code"] if "error" in one else "captioned" for one in results]
                print(f"{name}, twice, and a photo, in {cap} MB: {', '.join(outcomes)}; {cost}", flush=True)


if __name__ == "__main__":
    main()
