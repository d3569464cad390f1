"""From the words that a search found to captions, each with its merit and confidence."""

import math
from dataclasses import dataclass

import numpy as np

from ekphra.decoding.beam_search import Captions
from ekphra.language import phrases
from ekphra.language.english import agreeing, without_ending
from ekphra.language.tagging import Tagging
from ekphra.models.model import Model
from ekphra.models.vocabulary import NAME
from ekphra.schema.features import Floats
from ekphra.schema.options import Decoding

NAME_ALONE = 0.25  # under this confidence, the sentence around a name is more often wrong than the name


@dataclass(frozen=True)
class Hypothesis:
    text: str  # what follows the caller's prefix
    merit: float  # hypotheses are ranked by it
    confidence: float
    signs: tuple[float, ...] = ()  # that a calibrated confidence came from


class Rescorer:
    def __init__(self, model: Model) -> None:
        self._words, self._reranker = model.vocabulary.words, model.config.reranker
        self._phrases = phrases.Phrases(model.vocabulary) if self._reranker else None

    def __call__(
        self, options: Decoding, tagging: Tagging, captions: Captions, phrase_weights: Floats
    ) -> list[Hypothesis]:
        """Best first."""
        if tagging.caption:
            return [Hypothesis(tagging.caption, 0, tagging.belief)]
        own = (([self._words[index] for index in ids[len(options.opening) :]], score) for ids, score in captions)
        return sorted(
            (self._hypothesis(*caption, tagging, phrase_weights) for caption in own),
            key=lambda hypothesis: -hypothesis.merit,
        )

    def _hypothesis(self, words: list[str], score: float, tagging: Tagging, phrase_weights: Floats) -> Hypothesis:
        text, likelihood = " ".join(words), score / (len(words) + 1)
        if not (self._reranker and self._phrases):
            return Hypothesis(_named(text, tagging) if tagging.name else text, score, math.exp(likelihood))
        expected = self._phrases.score(words, phrase_weights)
        signs = phrases.signs(expected, likelihood, tagging.match)
        confidence = tagging.belief * phrases.logistic(np.dot(self._reranker.calibration, signs))
        merit = expected + self._reranker.likelihood * score
        return Hypothesis(_named(_trimmed(text, tagging, confidence), tagging), merit, confidence, signs)


def _trimmed(text: str, tagging: Tagging, confidence: float) -> str:
    if tagging.name and confidence < NAME_ALONE:
        return f"{tagging.opening} a {NAME}".lstrip()
    kept = without_ending(text, tagging.unseen)
    return kept if NAME in kept or not tagging.name else text


def _named(text: str, tagging: Tagging) -> str:
    return agreeing(text.replace(NAME, tagging.name))
