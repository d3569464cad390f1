"""Prints the resident memory of `ekphra caption` as it passes each fifth of its images."""

import subprocess
import sys
import tempfile
from pathlib import Path

import click
import psutil

from benchmarks.photos import folder_argument, link


@click.command(help=__doc__)
@folder_argument
@click.option("--images", default=5000, show_default=True)
def main(folder: Path, images: int) -> None:
    marks = {images * fifth // 5 for fifth in range(1, 5)} | {images - 20}
    with tempfile.TemporaryDirectory() as scratch:
        photos = link(sorted(folder.glob("*.jpg")), images, Path(scratch, "photos"))
        command = [sys.executable, "-m", "ekphra_services", "caption", photos, "--json", "--device", "cpu"]
        with psutil.Popen(command, stdout=subprocess.PIPE) as run:
            for done, _ in enumerate(run.stdout, 1):
                if done in marks:
                    print(f"after {done}: {run.memory_info().rss >> 20} MB", flush=True)


if __name__ == "__main__":
    main()
