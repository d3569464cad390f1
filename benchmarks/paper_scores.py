"""Scores what `paper_runs` kept in OUTPUT, with 95% bootstrap intervals over the test images, or for CUB, classes."""

import json
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider

from benchmarks.paper_runs import RUNS, read_split
from ekphra_training.metrics.scoring import tokenize

RESAMPLES = 2000
COMPARED = [
    ("flickr8k/att-fcn", "flickr8k/show-and-tell"),
    *(("flickr8k/att-fcn", f"flickr8k/{other}") for other in ("att-knn", "att-rk", "max-fcn", "con-fcn")),
    *(("flickr8k/att-fcn", f"flickr8k/att-fcn-{side}") for side in ("input", "output")),
    ("flickr8k/show-and-tell-ensemble", "flickr8k/show-and-tell"),
    ("coco/obj2text", "coco/obj2text-no-locations"),
    ("coco/obj2text-no-locations", "coco/obj2text-no-counts"),
    ("coco/obj2text-cnn", "coco/show-and-tell"),
    *((f"cub/ds-sje-word-cnn-rnn{form}", f"cub/da-sje-word-cnn-rnn{form}") for form in ("", "-dot")),
]

Measure = Callable[[np.ndarray], np.ndarray]  # from how often each unit is drawn, (draws, units), to (draws,)


def mean_of(values: object) -> Measure:
    return lambda draws: draws @ np.array(values) / draws.sum(axis=1)


def caption_measures(captions: list[str], references: dict[int, list[str]]) -> dict[str, Measure]:
    candidates, scorer = tokenize([[caption] for caption in captions]), BleuScorer(n=4)
    for index, own in references.items():
        scorer += (candidates[index][0], own)
    rows = scorer.ctest
    correct, guessed, lengths = (np.array([row[part] for row in rows]) for part in ("correct", "guess", "testlen"))
    nearest = np.array([min(row["reflen"], key=lambda length: (abs(length - row["testlen"]), length)) for row in rows])

    def bleu(order: int) -> Measure:
        def measure(draws: np.ndarray) -> np.ndarray:
            precision = np.log((draws @ correct) / (draws @ guessed))[:, :order].mean(axis=1)
            return 100 * np.exp(precision + np.minimum(1 - (draws @ nearest) / (draws @ lengths), 0))

        return measure

    cider = 100 * Cider().compute_score(references, candidates)[1]
    return {f"BLEU-{order}": bleu(order) for order in range(1, 5)} | {"CIDEr": mean_of(cider)}


def draw(measures: dict[str, Measure], units: int) -> dict[str, np.ndarray]:
    """The whole set first, then the resamples. They are the same for every run, so differences are paired."""
    draws = np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return {name: measure(np.vstack([np.ones(units), draws])) for name, measure in measures.items()}


def show(name: str, scores: dict[str, np.ndarray]) -> None:
    cells = (
        f"{key} {one[0]:.1f} ({np.quantile(one[1:], 0.025):.1f} to {np.quantile(one[1:], 0.975):.1f})"
        for key, one in scores.items()
    )
    print(name, *cells, sep=" | ")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path, output: Path) -> None:
    references = {
        name: tokenize([one.captions for one in read_split(data, name, "test")]) for name in ("flickr8k", "coco")
    }
    scores = {}
    for run in (run for run in RUNS if (output / f"{run}.json").exists()):
        kept = json.loads((output / f"{run}.json").read_text())
        if "captions" not in kept:
            scores[run] = draw({name: mean_of(values) for name, values in kept.items()}, len(kept["top-1"]))
            continue
        for variant, captions in kept["captions"].items():
            own = references[variant.removeprefix("on ") if variant.startswith("on ") else run.split("/")[0]]
            scores[f"{run} {variant}".strip()] = draw(caption_measures(captions, own), len(captions))
        if kept["notes"]:
            print(run, kept["notes"])
    for name, drawn in scores.items():
        show(name, drawn)
    for first, second in COMPARED:
        if first in scores and second in scores:
            show(f"{first} - {second}", {key: one - scores[second][key] for key, one in scores[first].items()})


if __name__ == "__main__":
    main()
