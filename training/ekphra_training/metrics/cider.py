"""CIDEr-D (Vedantam et al. 2015) with word weights fixed in advance, so that single captions can be scored."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ekphra.language.phrases import ORDERS, grams
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example

Caption = Sequence[str]

LENGTH_SIGMA = 6


class Cider:
    def __init__(self, references: Sequence[Sequence[Caption]]) -> None:
        """`references` holds the captions of each image of the corpus."""
        images: Counter[str] = Counter()
        for captions in references:
            images.update({gram for caption in captions for order in ORDERS for gram in grams(caption, order)})
        self._rarest = math.log(len(references))
        self.weights = {gram: self._rarest - math.log(count) for gram, count in images.items() if count > 1}

    def score(self, candidates: Sequence[Caption], references: Sequence[Caption]) -> list[float]:
        """One score a candidate, from 0 to 10, against the references of their image."""
        known = [(len(reference), self._vectors(reference)) for reference in references]
        scores = []
        for candidate in candidates:
            vectors, total = self._vectors(candidate), 0.0
            for length, others in known:
                similarity = sum(
                    sum(min(vector[gram], other[gram]) * other[gram] for gram in vector.keys() & other.keys())
                    / (norm * other_norm or 1)
                    for (vector, norm), (other, other_norm) in zip(vectors, others, strict=True)
                )
                total += similarity * math.exp(-((len(candidate) - length) ** 2) / (2 * LENGTH_SIGMA**2))
            scores.append(10 * total / len(ORDERS) / len(references))
        return scores

    def _vectors(self, caption: Caption) -> list[tuple[dict[str, float], float]]:
        vectors = []
        for order in ORDERS:
            vector: dict[str, float] = {}
            for gram in grams(caption, order):
                vector[gram] = vector.get(gram, 0.0) + self.weights.get(gram, self._rarest)
            vectors.append((vector, math.hypot(*vector.values())))
        return vectors


def cider_each(captions: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
    """Each caption against its example, with the word weights of its source. There may be fewer captions."""
    references = [(example.source, list(map(split_words, example.captions))) for example in examples]
    scorers = {name: Cider([own for source, own in references if source == name]) for name in dict(references)}
    pairs = zip(captions, references, strict=False)
    return np.concatenate([scorers[source].score([split_words(text)], own) for text, (source, own) in pairs])
