"""Quality against cost, as the threshold for escalating moves."""

import time
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks.coco import data_argument, read_split
from ekphra import Captioner
from ekphra.schema.features import Features
from ekphra.vlm.escalation import Escalation, picture
from ekphra_training.data.text_cache import text_vectors
from ekphra_training.metrics.cider import cider_each

THRESHOLDS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.01)


def measure(paths: list[Path], captioner: Captioner, escalation: Escalation) -> tuple[list, list, float, np.ndarray]:
    """Both models' results, the first's seconds an image, and the second's for each."""
    start, first = time.perf_counter(), list(captioner.caption_many(paths))
    seconds, second, slow = (time.perf_counter() - start) / len(paths), [], []
    for path, result in zip(paths, first, strict=True):
        start = time.perf_counter()
        second.append(escalation(result, picture(path)))
        slow.append(time.perf_counter() - start)
    return first, second, seconds, np.array(slow)


@click.command()
@data_argument
@click.argument("others", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--vlm", default="HuggingFaceTB/SmolVLM-256M-Instruct")
@click.option("--images", default=40, help="Of each set.")
@click.option("--plot", default="docs/escalation.png")
def main(data: Path, others: Path, vlm: str, images: int, plot: str) -> None:
    """DATA holds coco, and OTHERS pictures of any kind."""
    captioner, escalation, dev = Captioner(device="cpu"), Escalation(vlm, None, False, "cpu"), read_split(data, "dev")
    figure = Figure((9, 3.6), layout="constrained")
    print(escalation.rule)

    def by_references(results: list) -> np.ndarray:
        return 100 * cider_each([one.caption for one in results], dev)

    def by_text_tower(results: list) -> np.ndarray:
        texts = text_vectors([one.caption for one in results], captioner.model.config.encoder, captioner.runtime)
        return 100 * (texts.numpy() * [Features.unpack(one.pooled).direction() for one in results]).sum(axis=1)

    sets = [
        ("COCO dev", [example.path for example in dev], "CIDEr", by_references),
        ("Other pictures", sorted(others.iterdir())[::2], "text tower's match, times 100", by_text_tower),
    ]
    for axes, (title, paths, measure_name, score) in zip(figure.subplots(1, 2), sets, strict=True):
        first, second, seconds, slow = measure(paths[:images], captioner, escalation)
        confidences, own, larger = np.array([one.confidence for one in first]), score(first), score(second)
        sent = [confidences < threshold for threshold in THRESHOLDS]
        points = [(seconds + (slow * some).mean(), np.where(some, larger, own).mean()) for some in sent]
        axes.plot(*zip(*points, strict=True), "o-")
        axes.set(title=f"{title}, {len(first)} images", xlabel="seconds an image", ylabel=measure_name)
        for threshold, some, point in zip(THRESHOLDS, sent, points, strict=True):
            axes.annotate("all" if threshold > 1 else threshold, point, (4, 4), textcoords="offset points", fontsize=8)
            print(f"{title}, below {threshold}: {some.mean():.0%} sent, {point[0]:.2f} s, {point[1]:.1f}")
        for before, after in zip(first, second, strict=True):
            if before.flags:
                print(f"    {Path(before.id).name}: {before.caption} | {after.caption}")
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
