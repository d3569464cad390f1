"""From the words that a search found to captions, each with its merit and confidence."""

import math
from dataclasses import dataclass

import numpy as np

from ekphra import judging
from ekphra.english import agreeing, without_ending
from ekphra.features import Floats
from ekphra.model import Model
from ekphra.naming import Sight
from ekphra.options import Decoding
from ekphra.search import Captions
from ekphra.vocabulary import NAME

NAME_ALONE = 0.25  # under this confidence, the sentence around a name is more often wrong than the name


@dataclass(frozen=True)
class Draft:
    text: str  # what follows the caller's prefix
    merit: float  # drafts are ranked by it
    confidence: float
    signs: tuple[float, ...] = ()  # that a calibrated confidence came from


class Editor:
    def __init__(self, model: Model) -> None:
        self._words, self._judge = model.vocabulary.words, model.config.judge
        self._phrases = judging.Phrases(model.vocabulary) if self._judge else None

    def __call__(self, options: Decoding, sight: Sight, captions: Captions, foreseen: Floats) -> list[Draft]:
        """Best first."""
        if sight.caption:
            return [Draft(sight.caption, 0, sight.belief)]
        own = (([self._words[index] for index in ids[len(options.opening) :]], score) for ids, score in captions)
        return sorted((self._draft(*caption, sight, foreseen) for caption in own), key=lambda draft: -draft.merit)

    def _draft(self, words: list[str], score: float, sight: Sight, foreseen: Floats) -> Draft:
        text, likelihood = " ".join(words), score / (len(words) + 1)
        if not (self._judge and self._phrases):
            return Draft(_named(text, sight) if sight.name else text, score, math.exp(likelihood))
        expected = self._phrases.score(words, foreseen)
        signs = judging.signs(expected, likelihood, sight.match)
        confidence = sight.belief * judging.logistic(np.dot(self._judge.calibration, signs))
        merit = expected + self._judge.likelihood * score
        return Draft(_named(_trimmed(text, sight, confidence), sight), merit, confidence, signs)


def _trimmed(text: str, sight: Sight, confidence: float) -> str:
    if sight.name and confidence < NAME_ALONE:
        return f"{sight.opening} a {NAME}".lstrip()
    kept = without_ending(text, sight.unseen)
    return kept if NAME in kept or not sight.name else text


def _named(text: str, sight: Sight) -> str:
    return agreeing(text.replace(NAME, sight.name))
