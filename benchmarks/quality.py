"""What each kind of evidence adds to the captions, and how the reranker agrees with Flickr8k's experts."""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from scipy.stats import kendalltau

from benchmarks.coco import data_argument, read_split
from ekphra.language.phrases import Phrases
from ekphra.models.model import Model
from ekphra.runtimes import run_rows, select_runtime, usable_cores
from ekphra.schema.words import split_words
from ekphra.stages import AttributeStage, DecoderStage, DetectorStage
from ekphra.system.parallel import map_batches
from ekphra_training.data.corpus import extract
from ekphra_training.data.example import Example
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.data.text_cache import text_vectors
from ekphra_training.metrics.chair import chair
from ekphra_training.metrics.cider import cider_each

model, runtime = Model.load(), select_runtime("cpu")


def ablate(data: Path) -> None:
    dev = extract(read_split(data, "dev"), model.config.encoder, runtime)
    scenes = predict_corpus([DetectorStage, AttributeStage], dev, model, runtime, lambda _, scene: scene)
    decoder, whole = DecoderStage(model, runtime), None
    lacks = {"nothing": {}, "the layout": {"objects": ()}, "the attributes": {"attributes": ()}}
    for name, change in (lacks | {"both": {"objects": (), "attributes": ()}}).items():
        results = map_batches(decoder, (replace(scene, **change) for scene in scenes), 1, usable_cores())
        captions = [result.caption for result in results]
        scores = 100 * cider_each(captions, dev.examples)
        whole = scores if whole is None else whole
        margin, absent = 1.96 * np.std(scores - whole) / len(scores) ** 0.5, chair(captions, dev.examples)["CHAIRs"]
        print(f"without {name}: CIDEr {scores.mean():.1f} (the difference ± {margin:.1f}), CHAIRs {absent:.1f}")


def against_experts(folder: Path) -> None:
    """As is usual, each of the three ratings counts, and an image's own captions are left out."""
    texts = dict(line.split("\t") for line in (folder / "Flickr8k.token.txt").read_text().splitlines())
    rows = [line.split("\t") for line in (folder / "ExpertAnnotations.txt").read_text().splitlines()]
    rows = [row for row in rows if not row[1].startswith(row[0])]
    names, captions = sorted({row[0] for row in rows}), sorted({texts[row[1]] for row in rows})
    corpus = extract([Example(name, folder / "Images" / name, ()) for name in names], model.config.encoder, runtime)
    pooled = {name: corpus.features(index).pooled() for index, name in enumerate(names)}
    reranker, phrases = runtime.head(model, "reranker"), Phrases(model.vocabulary)
    phrase_weights = {name: run_rows(reranker, [one.tokens()], runtime)[0][0] for name, one in pooled.items()}
    vectors = dict(zip(captions, text_vectors(captions, model.config.encoder, runtime).numpy(), strict=True))
    scorers = {
        "the reranker": lambda image, text: phrases.score(split_words(text), phrase_weights[image]),
        "the text tower": lambda image, text: vectors[text] @ pooled[image].direction(),
    }
    ratings = [int(rating) for row in rows for rating in row[2:]]
    for name, scorer in scorers.items():
        scores = np.repeat([scorer(row[0], texts[row[1]]) for row in rows], 3)
        print(f"{name}: Kendall's tau-c {kendalltau(scores, ratings, variant='c')[0]:.3f} over {len(rows)} pairs")


@click.command()
@data_argument
def main(data: Path) -> None:
    """DATA holds coco and flickr8k."""
    ablate(data)
    against_experts(data / "flickr8k")


if __name__ == "__main__":
    main()
