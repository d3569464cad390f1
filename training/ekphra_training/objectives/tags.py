"""The tagger learns the share of an image's captions that use each word."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.models.model import Model
from ekphra.networks.attributes import Tagger
from ekphra.networks.heads import Heads
from ekphra.schema.results import DIGITS, Attribute
from ekphra.schema.words import split_words
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.engine.loop import Objective, mixed_precision

SYNTHETIC_SHARE = 0.5  # their vectors were made from these very words, which makes them easier than real images
FIRST_SCALE = 0.7  # of a logit, for each standard deviation of the match with a word


class TagObjective(Objective):
    def __init__(self, heads: Heads, words: Tensor, train: Corpus, dev: Corpus) -> None:
        """`words` are the text tower's vectors. The tagger starts as the match with them, along their main axes."""
        assert isinstance(heads.attributes, Tagger)
        self.network = self._tagger = tagger = heads.attributes
        self._train, self._dev, self._shares = train, dev, functools.cache(self._share_of_each_word)
        self._columns = {word: column for column, word in enumerate(heads.vocabulary.attributes)}
        self.weights = np.where(np.arange(len(train)) < train.seen, 1.0, SYNTHETIC_SHARE * train.weights)

        words, totals = words - words.mean(0), np.full(len(words), 0.3)
        axes = torch.linalg.eigh(words.T @ words).eigenvectors[:, -tagger.words.in_features :]
        for example, weight in zip(train.examples, self.weights, strict=True):
            columns, values = self._shares(example.captions)
            totals[columns] += weight * values
        with torch.no_grad():
            tagger.words.weight[:] = functional.normalize(words @ axes)
            tagger.words.bias[:] = torch.as_tensor(np.log(totals / self.weights.sum()) - 1)
            tagger.project.linear.weight[:] = FIRST_SCALE * axes.T

    def loss(self, indices: list[int]) -> Tensor:
        return self._loss(self._train, indices)

    @torch.no_grad()
    def evaluate(self) -> float:
        """The log likelihood of an image's words."""
        return -sum(float(self._loss(self._dev, some)) for some in batches(range(len(self._dev)), 256)) / len(self._dev)

    @torch.no_grad()
    def held_out(self, model: Model) -> Callable[[int], tuple[Attribute, ...]]:
        """Each training image's words. It learns little by heart, as the words' vectors are fixed."""
        assert model.config.attributes
        names, count = model.vocabulary.attributes, min(model.config.attributes.count, len(self._columns))
        with mixed_precision(self.device):
            best = [self._logits(self._train, some).topk(count) for some in batches(range(len(self._train)), 512)]
        scores, columns = torch.cat([one.values for one in best]).sigmoid(), torch.cat([one.indices for one in best])
        return lambda index: tuple(
            Attribute(names[column], round(score, DIGITS))
            for column, score in zip(columns[index].tolist(), scores[index].tolist(), strict=True)
        )

    def _logits(self, corpus: Corpus, indices: Sequence[int]) -> Tensor:
        return self._tagger.logits(stack_tokens((corpus.features(n).pooled() for n in indices), self.device))

    def _loss(self, corpus: Corpus, indices: list[int]) -> Tensor:
        logits = self._logits(corpus, indices)
        columns, values = zip(*(self._shares(corpus.examples[n].captions) for n in indices), strict=True)
        rows = np.repeat(np.arange(len(indices)), list(map(len, columns)))
        used = logits[torch.as_tensor(rows), torch.as_tensor(np.concatenate(columns))]
        return (
            functional.softplus(logits).sum()
            - (used * torch.as_tensor(np.concatenate(values), device=self.device)).sum()
        )

    def _share_of_each_word(self, captions: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        uses = Counter(word for text in captions for word in sorted(self._columns.keys() & split_words(text)))
        return np.array([self._columns[word] for word in uses], int), np.array([*uses.values()], np.float32) / len(
            captions
        )
