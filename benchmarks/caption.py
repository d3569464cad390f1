"""Times `ekphra caption` on the CPU beside BLIP-base, and measures its start-up and its stages."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

import ekphra
from benchmarks.photos import folder_argument, full_size, link
from ekphra.images import read_pixels
from ekphra.parallel import map_batches

EKPHRA = Path(sys.executable).with_name("ekphra")


def seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run([EKPHRA, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def blip() -> float:
    return float(subprocess.check_output([sys.executable, Path(__file__).with_name("blip.py")]))


def stage_times(photos: list[Path]) -> dict[str, float]:
    """Milliseconds an image, with every core busy. The encoder's figure is its network's alone."""
    captioner = ekphra.Captioner(device="cpu")
    encoder, *others = captioner.stages
    graph, network = encoder._graph, {}

    def timed_graph(pixels):
        start = time.thread_time()
        outputs = graph(pixels)
        network[hash(pixels.tobytes())] = time.thread_time() - start
        return outputs

    def run(batch):
        times, items = Counter(), [ekphra.Request(batch[0])]
        for stage in (encoder, *others):
            start = time.thread_time()
            items = stage(items)
            times[stage.name] = time.thread_time() - start
        start = time.thread_time()
        items[0].to_json()
        times["output"] = time.thread_time() - start
        alone = network[hash(read_pixels(batch[0], captioner.model.config.encoder.side).tobytes())]
        times["reading"], times["encoder"] = times["encoder"] - alone, alone
        return [times]

    encoder._graph = timed_graph
    totals = sum(map_batches(run, photos, 1, captioner.threads), Counter())
    return {name: 1000 * total / len(photos) for name, total in totals.items()}


@click.command(help=__doc__)
@folder_argument
@click.option("--images", default=400, show_default=True, help="How many a timed run captions.")
@click.option("--rounds", default=1, show_default=True, help="Timed runs, each between two of BLIP-base.")
def main(folder: Path, images: int, rounds: int) -> None:
    photos = full_size(folder)
    one = ("caption", photos[0], "--device", "cpu")
    seconds(*one)  # fills the caches
    print(f"--help: {statistics.median(seconds('--help') for _ in range(5)):.2f} s")
    print(f"one photo: {statistics.median(seconds(*one) for _ in range(5)):.2f} s")

    times = stage_times(photos[:200])
    print("ms an image:", ", ".join(f"{name} {value:.1f}" for name, value in times.items()))
    print(f"everything but the encoder: {1 - times['encoder'] / sum(times.values()):.1%}")

    with tempfile.TemporaryDirectory() as scratch:
        timed, theirs, ours = link(photos, images, Path(scratch, "timed")), [blip()], []
        for number in range(rounds):
            ours.append(images / seconds("caption", timed, "--device", "cpu", "-o", Path(scratch, f"{number}.jsonl")))
            theirs.append(blip())
        for name, rates in (("ekphra caption, start-up included", ours), ("BLIP-base", theirs)):
            print(f"{name}: {', '.join(f'{rate:.2f}' for rate in rates)} images/s")
        print(f"ratio: {statistics.mean(ours) / statistics.mean(theirs):.1f}")


if __name__ == "__main__":
    main()
