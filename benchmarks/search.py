"""Recall with each embedding, and the time of a lookup in a large store."""

import json
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from timeit import timeit

import click
import numpy as np

from benchmarks.coco import data_argument, read_split
from ekphra.models.model import Model
from ekphra.runtimes import select_runtime
from ekphra.schema.features import Features
from ekphra.schema.results import Result
from ekphra.stages import STAGES
from ekphra_services.store.writer import Entry, open_writer
from ekphra_training.data.corpus import Corpus, extract, translated
from ekphra_training.data.example import Example
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.data.selection import most_useful_first
from ekphra_training.data.text_cache import text_vectors

ENCODER, QUERIES, CHUNK = Model.load().config.encoder, 100, 50_000


def entry(name: int, pooled: Features) -> Entry:
    return Entry(Result(str(name), "A caption.", pooled=pooled.pack()), 1)


def captioned(corpus: Corpus, model: Model) -> list[Entry]:
    def keep(index: int, result: Result) -> Entry:
        return Entry(replace(result, id=str(index)), 1)

    return predict_corpus(STAGES[1:], corpus, model, select_runtime("cpu"), keep)


def recall(examples: list[Example], name: str, embedding: str | None, folder: Path, translated_texts: dict) -> None:
    """Two of each image's captions search for it, and then each language's translations of first captions."""
    model, runtime = Model.load(name), select_runtime("cpu")
    corpus = translated(extract(examples, model.config.backbone, runtime), model, runtime)
    sets = {"English": [(n, text) for n, one in enumerate(corpus.examples) for text in one.captions[:2]]}
    for language, texts in translated_texts.items():
        sets[language] = [(n, texts[str(one.id)]) for n, one in enumerate(corpus.examples) if str(one.id) in texts]
        sets["their originals"] = [(n, corpus.examples[n].captions[0]) for n, _ in sets[language]]
    with open_writer(folder, ENCODER, embedding, "cpu") as writer:
        writer.write(captioned(corpus, model))
        for language, pairs in sets.items():
            store, (owners, texts) = writer.store, zip(*pairs, strict=True)
            queries = map(store.space.text, texts) if embedding else text_vectors(texts, ENCODER, runtime).numpy()
            found = ([hit.result.id for hit in store.nearest(*query)] for query in zip(queries, repeat(10), texts))
            ranks = np.array([[*ids, str(owner)].index(str(owner)) for ids, owner in zip(found, owners, strict=True)])
            recalls = (f"R@{most} {100 * np.mean(ranks < most):.1f}" for most in (1, 5, 10))
            print(name, embedding or "text tower", language, *recalls, flush=True)


def lookup(seen: Corpus, texts: list[str], count: int, folder: Path) -> None:
    """The vectors are real ones, each moved by half the difference of two others."""
    real, random = np.stack([seen.features(n).direction() for n in range(len(seen))]), np.random.default_rng(0)
    queries, exact = text_vectors(texts, ENCODER, select_runtime("cpu")).numpy(), []
    with open_writer(folder, ENCODER, None, "cpu") as writer:
        start = time.perf_counter()
        for first in range(0, count, CHUNK):
            base, plus, minus = real[random.integers(len(real), size=(3, CHUNK))]
            rounded = Features.round(base + 0.5 * (plus - minus))
            matrix = (rounded.values / np.linalg.norm(rounded.values, axis=1, keepdims=True)).astype("f4")
            exact.append(queries @ matrix.T)
            writer.write(entry(first + n, Features(rounded.values[n:], rounded.scales[n:])) for n in range(CHUNK))
        writer.tidy()
        store, best = writer.store, np.argpartition(-np.hstack(exact), 10)[:, :10]
        print(f"{store.count()} vectors written and indexed in {time.perf_counter() - start:.0f} s")
    found = [[int(hit.result.id) for hit in store.nearest(query, 10)] for query in queries]
    print(f"the index finds {np.mean(list(map(np.isin, best, found))):.1%} of the exact ten")
    store.search("load the text tower")
    calls = {
        "a lookup": lambda n: store.nearest(queries[n], 10, texts[n]),
        "an exact scan by NumPy": lambda n: [(matrix @ queries[n]).argpartition(-10) for _ in range(count // CHUNK)],
        "with its text": lambda n: store.search(texts[n]),
    }
    for name, call in calls.items():
        median, slow = 1000 * np.percentile([timeit(partial(call, n), number=1) for n in range(len(texts))], [50, 95])
        print(f"{name}: median {median:.0f} ms, p95 {slow:.0f} ms")


@click.command()
@data_argument
@click.option("--split", default="test")
@click.option("--count", default=1_000_000, help="Vectors in the large store.")
@click.option("--real", default=19_792, help="Training images that they are made from.")
@click.option("--translations", type=Path, help="JSON: for each language, image ids with their first captions in it.")
def main(data: Path, split: str, count: int, real: int, translations: Path | None) -> None:
    """DATA holds coco."""
    examples, languages = read_split(data, split), json.loads(translations.read_bytes()) if translations else {}
    with tempfile.TemporaryDirectory() as scratch:
        for model, embedding in (("default", None), ("default", "ds-sje"), ("fast", None)):
            recall(examples, model, embedding, Path(scratch, f"{model}-{embedding}"), {} if embedding else languages)
        seen = extract(most_useful_first(read_split(data, "train")), ENCODER, select_runtime("cpu"), real)
        lookup(seen, [one.captions[0] for one in examples[:QUERIES]], count, Path(scratch, "large"))


if __name__ == "__main__":
    main()
