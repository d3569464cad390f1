"""Quality against cost, as the threshold for escalating moves."""

import random
import runpy
import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from ekphra import Captioner, Result
from ekphra.vlm.escalation import Escalation
from ekphra_training.data.example import Example
from ekphra_training.data.readers import read_examples
from ekphra_training.metrics.cider import cider_each

THRESHOLDS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
SECONDS = "core_seconds"  # in each answer's metadata: this process's time for an image, on average

data_argument = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))


def read_open_dev(data: Path) -> list[Example]:
    examples = read_examples(data / "open/dev", [data / "open/annotations/captions_dev.json"])
    return sorted(examples, key=lambda one: one.path.name)


def timed(captioner: Captioner, examples: list[Example]) -> tuple[list[Result], float]:
    start, results = time.process_time(), list(captioner.caption_many(one.path for one in examples))
    return results, (time.process_time() - start) / len(examples)


@click.group(help=f"{__doc__} DATA holds open/dev and its references.")
def main() -> None:
    pass


@main.command()
@data_argument
@click.argument("output", type=click.File("x"))
@click.option("--vlm", default="HuggingFaceTB/SmolVLM-256M-Instruct", show_default=True)
@click.option("--images", default=60, show_default=True, help="A larger sample holds every smaller one.")
def answers(data: Path, output, vlm: str, images: int) -> None:
    """Keep the larger model's captions of a seeded sample, which is the slow part."""
    examples = read_open_dev(data)
    random.Random(0).shuffle(examples)
    results, seconds = timed(Captioner(device="cpu", decoder=vlm), examples[:images])
    for result in results:
        print(replace(result, id=Path(result.id).name, metadata={SECONDS: f"{seconds:.3f}"}).to_json(), file=output)


@main.command()
@data_argument
@click.argument("answers", type=click.File(), nargs=-1, required=True)
@click.option("--model", default="default", show_default=True)
@click.option("--facts", type=click.Path(exists=True), help="The data's facts script, to score what captions say.")
@click.option("--plot", type=Path, help="Draw CIDEr against cost in this file.")
def sweep(data: Path, answers: tuple, model: str, facts: str | None, plot: Path | None) -> None:
    """Score each threshold from kept ANSWERS. Only Ekphra's own model runs."""
    captioner, everything = Captioner(model, device="cpu"), read_open_dev(data)
    score_facts = runpy.run_path(facts)["facts"] if facts else None
    axes = Figure((7, 4), layout="constrained").subplots()
    rules = {"none": lambda _: False, "the default": Escalation("", False).wants}
    rules |= {f"vague, or under {below}": Escalation("", False, below).wants for below in THRESHOLDS}
    rules["all"] = Escalation("", True).wants
    for file in answers:
        larger = {one.id: one for one in map(Result.from_json, file)}
        examples = [one for one in everything if one.path.name in larger]
        others = [one for one in everything if one.path.name not in larger]  # they too weigh CIDEr's words
        second, (first, seconds) = [larger[one.path.name] for one in examples], timed(captioner, examples)
        name, points = max(one.model for one in second), []
        print(f"\n{name}, {len(examples)} images")
        print(f"{'sent':<22}share  core-seconds  CIDEr{'  covered  unsupported' * bool(facts)}")
        for rule, wants in rules.items():
            sent = list(map(wants, first))
            captions = [(b if go and not b.error else a).caption for a, b, go in zip(first, second, sent, strict=True)]
            cost = seconds + np.mean(sent) * float(second[0].metadata[SECONDS])
            points.append((cost, 100 * cider_each(captions, examples + others).mean()))
            line = f"{rule:<22}{np.mean(sent):5.0%}{cost:14.2f}{points[-1][1]:7.1f}"
            if score_facts:
                references = {one.id: one.captions for one in examples}
                covered, unsupported = score_facts(references, dict(zip(references, captions, strict=True)))
                line += f"{covered:8.0f}%{unsupported:12.0f}%"
            print(line)
        axes.plot(*zip(*sorted(points), strict=True), "o-", label=name)
        axes.annotate("the default", points[1], (4, 4), textcoords="offset points", fontsize=8)
    if plot:
        axes.set(xlabel="core-seconds an image", ylabel="CIDEr")
        axes.legend()
        axes.figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
