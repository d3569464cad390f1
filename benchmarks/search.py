"""Recall with each embedding, and the time of a lookup in a large store."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.coco import data_argument, read_split
from ekphra.config import EncoderConfig
from ekphra.features import Features
from ekphra.results import Result
from ekphra.runtimes import select_runtime
from ekphra_services.store.writer import Entry, open_writer
from ekphra_training.corpus import Corpus, extract
from ekphra_training.selection import most_useful_first
from ekphra_training.text_cache import text_vectors

ENCODER, QUERIES, CHUNK = EncoderConfig(), 200, 50_000


def entry(name: int, pooled: Features) -> Entry:
    return Entry(Result(str(name), "A caption.", pooled=pooled.pack()), 1)


def recall(corpus: Corpus, embedding: str | None, folder: Path) -> None:
    """Each reference caption searches for its own image."""
    owners, texts = zip(*((n, text) for n, one in enumerate(corpus.examples) for text in one.captions[:5]), strict=True)
    with open_writer(folder, ENCODER, embedding, "cpu") as writer:
        writer.write(entry(index, corpus.features(index)) for index in range(len(corpus)))
        stored = writer.store.table.to_arrow().to_pydict()
        queries = (
            map(writer.store.space.text, texts) if embedding else text_vectors(texts, ENCODER, select_runtime("cpu"))
        )
        scores = np.stack(list(queries)) @ np.array(stored["vector"], np.float32).T
    ranks = (np.array(stored["id"], int)[np.argsort(-scores)] == np.array(owners)[:, None]).argmax(axis=1)
    print(embedding or "text tower", *(f"R@{most} {100 * np.mean(ranks < most):.1f}" for most in (1, 5, 10)))


def lookup(seen: Corpus, texts: list[str], count: int, folder: Path) -> None:
    """The vectors are real ones, each moved by half the difference of two others."""
    real, random = np.stack([seen.features(n).direction() for n in range(len(seen))]), np.random.default_rng(0)
    queries, exact = text_vectors(texts, ENCODER, select_runtime("cpu")).numpy(), []
    with open_writer(folder, ENCODER, None, "cpu") as writer:
        start = time.perf_counter()
        for first in range(0, count, CHUNK):
            base, plus, minus = real[random.integers(len(real), size=(3, CHUNK))]
            rounded = Features.round(base + 0.5 * (plus - minus))
            exact.append(
                queries @ (rounded.values / np.linalg.norm(rounded.values, axis=1, keepdims=True)).astype("f4").T
            )
            writer.write(entry(first + n, Features(rounded.values[n:], rounded.scales[n:])) for n in range(CHUNK))
        writer.tidy()
        store, best = writer.store, np.argpartition(-np.hstack(exact), 10)[:, :10]
        print(f"{len(store)} vectors written and indexed in {time.perf_counter() - start:.0f} s")
    for name, find, inputs in (("a lookup", store.nearest, queries), ("with its text", store.search, texts)):
        times, found = [], []
        for query, wanted in zip(inputs, best, strict=True):
            start, hits = time.perf_counter(), find(query, 10)
            times.append(1000 * (time.perf_counter() - start))
            found += list(np.isin(wanted, [int(hit.result.id) for hit in hits]))
        median, slow = np.percentile(times, [50, 95])
        print(f"{name}: median {median:.0f} ms, p95 {slow:.0f} ms; {np.mean(found):.1%} of the exact ten")


@click.command()
@data_argument
@click.option("--split", default="test")
@click.option("--count", default=1_000_000, help="Vectors in the large store.")
@click.option("--real", default=26_500, help="Training images that they are made from.")
def main(data: Path, split: str, count: int, real: int) -> None:
    """DATA holds coco."""
    corpus = extract(read_split(data, split), ENCODER, runtime := select_runtime("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        for embedding in (None, "ds-sje"):
            recall(corpus, embedding, Path(scratch, str(embedding)))
        seen = extract(most_useful_first(read_split(data, "train")), ENCODER, runtime, real)
        lookup(seen, [one.captions[0] for one in corpus.examples[:QUERIES]], count, Path(scratch, "large"))


if __name__ == "__main__":
    main()
