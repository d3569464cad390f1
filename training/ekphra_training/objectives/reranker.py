"""The reranker learns the mean n-gram vector of an image's captions, by Poisson regression."""

import functools
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ekphra.language.phrases import Phrases
from ekphra.networks.heads import Heads
from ekphra.schema.words import split_words
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.sources import SOURCES
from ekphra_training.engine.loop import Objective


class RerankerObjective(Objective):
    def __init__(self, heads: Heads, train: Corpus, dev: Corpus) -> None:
        self.network, self._reranker, self._train, self._dev = heads.reranker, heads.reranker, train, dev
        counts = np.array([len(one.captions) * (SOURCES[one.source].style <= 1) for one in train.examples])
        self.weights = train.weights * counts**0.7  # of the styles that are served
        self._phrases, self._target = Phrases(heads.vocabulary), functools.cache(self._mean_vector)
        totals = np.full(len(heads.vocabulary.phrases), 0.1)
        for example, weight in compress(zip(train.examples, self.weights, strict=True), counts):
            columns, values = self._target(example.captions)
            np.add.at(totals, columns, weight * values)
        heads.reranker.phrases.bias.data[:] = torch.as_tensor(np.log(totals / self.weights.sum()))

    def loss(self, indices: list[int]) -> Tensor:
        return self._loss(self._train, indices)

    @torch.no_grad()
    def evaluate(self) -> float:
        """The log likelihood of an image's phrases."""
        return -sum(float(self._loss(self._dev, some)) for some in batches(range(len(self._dev)), 256)) / len(self._dev)

    def _loss(self, corpus: Corpus, indices: list[int]) -> Tensor:
        logits = self._reranker.logits(stack_tokens((corpus.features(n).pooled() for n in indices), self.device))
        columns, values = zip(*(self._target(corpus.examples[n].captions) for n in indices), strict=True)
        rows = np.repeat(np.arange(len(indices)), list(map(len, columns)))
        used = logits[torch.as_tensor(rows), torch.as_tensor(np.concatenate(columns))]
        return logits.exp().sum() - (used * torch.as_tensor(np.concatenate(values), device=self.device)).sum()

    def _mean_vector(self, captions: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        columns, values = zip(*(self._phrases.vector(split_words(text)) for text in captions), strict=True)
        return np.concatenate(columns).astype(int), np.concatenate(values, dtype=np.float32) / len(captions)
