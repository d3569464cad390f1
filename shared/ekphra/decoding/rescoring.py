"""From the words that a search found to captions, each with its merit and confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ekphra.decoding.beam_search import Captions
from ekphra.decoding.constraints import LogitsProcessor
from ekphra.language import phrases
from ekphra.language.english import agreeing, without_ending
from ekphra.language.tagging import Tagging
from ekphra.language.wording import allowed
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
    def __init__(self, model: Model, processor: LogitsProcessor) -> None:
        self._processor, self._reranker = processor, model.config.reranker
        self._phrases = phrases.Phrases(model.vocabulary) if self._reranker else None

    def __call__(self, options: Decoding, tagging: Tagging, captions: Captions, weights: Floats) -> list[Hypothesis]:
        """Best first. Subwords can spell a banned word in ways that the search can't bar, and those are dropped."""
        if tagging.caption:
            return [Hypothesis(tagging.caption, 0, tagging.belief)]
        given = len(self._processor.opening(options.opening))
        found = (self._hypothesis(tokens[given:], score, tagging, weights) for tokens, score in captions)
        return sorted((one for one in found if allowed(one.text, options)), key=lambda one: -one.merit)

    def _hypothesis(self, tokens: Sequence[int], score: float, tagging: Tagging, weights: Floats) -> Hypothesis:
        text, likelihood = " ".join(self._processor.tokenizer.decode(tokens).split()), score / (len(tokens) + 1)
        if not (self._reranker and self._phrases):
            return Hypothesis(_named(text, tagging), score, math.exp(likelihood))
        expected = self._phrases.score(text.lower().replace(",", "").split(), weights)
        signs = phrases.signs(expected, likelihood, tagging.match)
        confidence = tagging.belief * phrases.logistic(np.dot(self._reranker.calibration, signs))
        merit = self._reranker.weight * expected + self._reranker.likelihood * score
        text = _named(_trimmed(text, tagging, confidence), tagging)
        return Hypothesis(agreeing(text) if self._reranker.weight else text, merit, confidence, signs)


def _trimmed(text: str, tagging: Tagging, confidence: float) -> str:
    if tagging.name and confidence < NAME_ALONE:
        return f"{tagging.opening} a {NAME}".lstrip()
    kept = without_ending(text, tagging.unseen)
    return kept if NAME in kept or not tagging.name else text


def _named(text: str, tagging: Tagging) -> str:
    return agreeing(text.replace(NAME, tagging.name)) if tagging.name else text
