"""Times the command line, from its start to its end."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.photos import link
from ekphra.system.files import cache_folder
from ekphra_training.data.example import Example
from ekphra_training.recipes import FINE_TUNE

EKPHRA = Path(sys.executable).with_name("ekphra")

Rates = Iterator[tuple[str, float]]  # images a second, each with its name


def seconds(*arguments: str | Path, **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run([EKPHRA, *arguments], check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - start


def captioning(photos: list[Path], model: str, count: int) -> Rates:
    options = "--model", model, "--device", "cpu"
    seconds("prepare", model)
    print(f"{model}, one photo: {statistics.median(seconds('caption', photos[0], *options) for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        many, few = link(photos, count, Path(scratch, "many")), link(photos, count // 10, Path(scratch, "few"))
        yield "ekphra caption", count / seconds("caption", many, *options, "--output", Path(scratch, "out.jsonl"))
        yield "ekphra index", count // 10 / seconds("index", few, *options, "--store", Path(scratch, "store"))


def fine_tuning(examples: Sequence[Example]) -> float:
    """Images learnt from a second, with none encoded beforehand."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "graphs").symlink_to(cache_folder("graphs"))
        (captions := Path(scratch, "captions.json")).write_text(
            json.dumps({one.path.name: one.captions[0] for one in examples})
        )
        data = "--images", examples[0].path.parent, "--captions", captions, "--output", Path(scratch, "model")
        taken = seconds("train", *data, "--device", "cpu", EKPHRA_CACHE=scratch)
    print(f"ekphra train, {len(examples)} photos: {taken:.0f} s")
    return FINE_TUNE.least_steps * FINE_TUNE.captions.batch_size / taken
