"""Times every interface beside other captioners, on the CPU, in one run. DATA holds coco."""

import statistics
import tempfile
from pathlib import Path

import click
from matplotlib.figure import Figure

from benchmarks import commands, hardware, interfaces, peers, search
from benchmarks.coco import data_argument, read_split
from benchmarks.photos import full_size
from ekphra.runtimes import select_runtime, usable_cores
from ekphra_training.data.corpus import extract

PARTS = ("commands", "profile", "sizes", "serving", "search", "training", "peers")
CIDER = {"default": 125.9, "fast": 110.1}  # from the model card


def draw(rates: dict[str, float], path: Path) -> None:
    axes = Figure((7, 4), layout="constrained").subplots()
    for ciders, label in ((CIDER, "Ekphra, on 1,010 test images"), (peers.PUBLISHED_CIDER, "published, on all 5,000")):
        drawn = [name for name in ciders if name in rates]
        axes.scatter([rates[name] for name in drawn], [ciders[name] for name in drawn], 60, label=label)
        for name in drawn:
            axes.annotate(name, (rates[name], ciders[name]), (0, 7), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel=f"images a second, on {usable_cores()} cores", ylabel="CIDEr, COCO", ylim=(90, 145))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.1)
    axes.legend(loc="lower left")
    axes.figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@data_argument
@click.option("--only", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--model", "models", multiple=True, default=list(CIDER), show_default=True)
@click.option("--images", default=2000, show_default=True, help="For the command line. The others get a tenth.")
@click.option("--chart", type=Path, help="Draw CIDEr against speed in this file.")
def main(data: Path, parts: tuple[str, ...], models: tuple[str, ...], images: int, chart: Path | None) -> None:
    photos, examples = full_size(data / "coco/test"), read_split(data, "test")
    rates, yardsticks = {}, [peers.captioning(peers.YARDSTICK)]
    for model in models:
        measures = {
            "commands": commands.captioning(photos, model, images),
            "sizes": interfaces.sizes(photos, model),
            "serving": interfaces.serving(photos, model, images // 10),
        }
        for part in filter(parts.__contains__, measures):
            for name, rate in measures[part]:
                rates[model, name] = rate
                print(f"{model}, {name}: {rate:.2f} images/s", flush=True)
        if "profile" in parts:
            hardware.profile(photos[:40], model)
        yardsticks.append(peers.captioning(peers.YARDSTICK))
    if "search" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            seen, texts = (
                extract(examples, search.ENCODER, select_runtime("cpu")),
                [one.captions[0] for one in examples],
            )
            search.lookup(seen, texts[: search.QUERIES], 100_000, Path(scratch))
    if "training" in parts:
        ours, theirs = commands.fine_tuning(examples[:150]), peers.training(peers.YARDSTICK)
        print(f"training: {ours:.1f} images/s, {ours / theirs:.0f} times {peers.YARDSTICK}'s {theirs:.2f}")

    yardstick = statistics.mean(yardsticks)
    others = [name for name in peers.PUBLISHED_CIDER if name != peers.YARDSTICK and "peers" in parts]
    theirs = {peers.YARDSTICK: yardstick} | {name: peers.captioning(name) for name in [peers.HARDER, *others]}
    print(f"\n{peers.YARDSTICK}, through the run: {', '.join(f'{rate:.2f}' for rate in yardsticks)} images/s")
    for name, rate in (theirs | {", ".join(key): rate for key, rate in rates.items()}).items():
        ratios = "".join(f"{rate / theirs[peer]:8.1f} times {peer}" for peer in (peers.YARDSTICK, peers.HARDER))
        print(f"{name:<40}{rate:8.2f} images/s{ratios}")
    if chart:
        draw(theirs | {model: rate for (model, name), rate in rates.items() if name == "ekphra caption"}, chart)


if __name__ == "__main__":
    main()
