"""Scoring a caption against the phrases that the reranker predicts, and the confidence that follows."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ekphra.models.vocabulary import NAME, Vocabulary
from ekphra.schema.features import Floats

ORDERS = range(1, 5)
USUAL_LENGTH, LENGTH_SPREAD = 10.5, 6.5  # in words: CIDEr's penalty, averaged over the references' lengths


def grams(words: Sequence[str], order: int) -> Iterable[str]:
    return map(" ".join, zip(*(words[shift:] for shift in range(order)), strict=False))


class Phrases:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known = {phrase: (column, weight) for column, (phrase, weight) in enumerate(vocabulary.phrases)}
        self._unknown = -1, max(weight for _, weight in vocabulary.phrases) + 1

    def vector(self, words: Sequence[str]) -> tuple[list[int], list[float]]:
        """The columns and values of CIDEr's four unit vectors. A given name counts neither for it nor against."""
        columns, values = [], []
        for order in ORDERS:
            counts = Counter(gram for gram in grams(words, order) if NAME not in gram)
            entries = [(*self._known.get(gram, self._unknown), count) for gram, count in counts.items()]
            norm = math.hypot(*(weight * count for _, weight, count in entries)) or 1
            columns += [column for column, _, _ in entries if column >= 0]
            values += [weight / norm for column, weight, _ in entries if column >= 0]
        return columns, values

    def score(self, words: Sequence[str], phrase_weights: Floats) -> float:
        """The CIDEr that the caption can expect, from 0 to 10."""
        columns, values = self.vector(words)
        length = math.exp(-(((len(words) - USUAL_LENGTH) / LENGTH_SPREAD) ** 2) / 2)
        return 10 / len(ORDERS) * length * float(phrase_weights[columns] @ np.array(values, np.float32))


def signs(expected: float, likelihood: float, match: float) -> tuple[float, ...]:
    """The confidence's inputs: the reranker's score, the words' mean log probability, and the best name's match."""
    return 1.0, math.log(expected + 0.02), likelihood, match


def logistic(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
