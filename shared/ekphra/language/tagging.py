"""What the encoder's text tower sees in an image: a thing that the decoder has no word for, or no photo at all."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from ekphra.language.english import with_article
from ekphra.language.phrases import logistic
from ekphra.language.text_tower import TextTower
from ekphra.language.wording import allowed
from ekphra.models.model import Model
from ekphra.runtimes import Runtime
from ekphra.schema.features import Floats
from ekphra.schema.items import Scene
from ekphra.schema.options import Decoding

# All in cosines between an image and a text. A good match has about 0.1.
SCALE = 117.0  # SigLIP's own, which turns them into log odds
NAME_LEAD = 0.025  # of a name over all that the decoder says by itself
FAVOUR = 0.015  # added to the caller's words, which need no lead
KIND_FAVOUR = 0.015  # added to the kinds of picture; 1 COCO photo in 500 comes so close to one
STYLE_LEAD = 0.025  # of "a painting of X" over "a photo of X"; likewise
UNSEEN = -0.015  # a noun that matches less is very likely absent
SYNONYMS = 0.9  # between two texts
BANNED = -1.0
REMEMBERED_WORDS = 4096


def name_prompt(name: str) -> str:
    return f"a photo of {with_article(name)}"


@dataclass(frozen=True)
class Tagging:
    """A whole `caption`, or else what the decoder is given."""

    caption: str = ""
    opening: str = ""
    name: str = ""
    vector: Floats | None = None  # the name's
    belief: float = 1.0  # that it is of the right kind of picture, or for a whole caption, right
    match: float = 0.0  # of the best name
    unseen: frozenset[str] = frozenset()  # the decoder's commonest nouns that don't suit the image at all


class ZeroShotTagger:
    def __init__(self, model: Model, runtime: Runtime) -> None:
        assert model.config.names
        known = self._known = model.vocabulary
        self._unasked, self._least = model.config.names.unasked, model.config.names.least
        texts = safetensors.numpy.load(model.weights)["texts"].astype(np.float32)
        self._names, self._kinds, self._styles = np.split(texts, np.cumsum([len(known.names), len(known.kinds)]))
        self._loading, self._tower = threading.Lock(), functools.cache(lambda: TextTower(model.config.encoder, runtime))
        self._vector = functools.lru_cache(REMEMBERED_WORDS)(self._encode)

    def __call__(self, scene: Scene) -> Tagging:
        options, image, known = scene.decoding, scene.features.direction(), self._known
        scores = np.append(
            _cosines(self._names, image), [self._vector(word) @ image + FAVOUR for word in options.words]
        )
        rival = scores[: known.familiar].max(initial=0)
        unseen = frozenset(
            known.names[row] for row in np.flatnonzero(scores[: known.familiar] < UNSEEN) if self._unasked
        )
        likeness = float(scores[: len(known.names)].max())
        if not self._unasked:
            scores[: len(known.names)] = BANNED
        name, best, match = _best(scores, known.names + options.words, options)
        listed = best < len(known.names)
        vector = self._names[best] if listed else self._vector(name)

        said, belief = self._kind(image, match, options) if self._unasked else ("", 1.0)
        if said.endswith("."):
            return Tagging(said[:-1], belief=belief)
        plain = f"{with_article(name)} on a white background"
        if scene.on_white and self._unasked and not said and allowed(plain, options):
            odds = np.exp(SCALE * (scores - match))
            others = odds[: len(known.names)][_cosines(self._names, vector) < SYNONYMS].sum()
            return Tagging(
                plain, belief=belief * logistic(SCALE * (match - self._least + FAVOUR)) / (1 + float(others))
            )
        tagging = Tagging(opening=said, belief=belief, match=match if self._unasked else likeness, unseen=unseen)
        return (
            tagging
            if match < max(self._least, rival + NAME_LEAD * listed)
            else replace(tagging, name=name, vector=vector)
        )

    def _kind(self, image: Floats, match: float, options: Decoding) -> tuple[str, float]:
        """What is said of such a picture, which for a photo is nothing; and the belief that it is one."""
        kinds, styles = _cosines(self._kinds, image) - match + KIND_FAVOUR, _cosines(self._styles, image) - STYLE_LEAD
        photo = logistic(-SCALE * float(max(kinds.max(), styles.max())))
        kind, _, kind_lead = _best(kinds.copy(), self._known.kinds, options)
        style, _, style_lead = _best(styles, self._known.styles, options)
        if style_lead > 0 and kind_lead < KIND_FAVOUR:
            return style, logistic(SCALE * style_lead)
        if kind_lead > 0:
            return kind, 1 / float(np.exp(SCALE * (np.append(kinds, 0) - kind_lead)).sum())
        return "", photo

    def _encode(self, word: str) -> Floats:
        with self._loading:
            tower = self._tower()
        return tower([name_prompt(word)])[0]


def _cosines(texts: Floats, vector: Floats) -> Floats:
    return np.einsum("ij,j->i", texts, vector)  # a matrix product would wake BLAS's threads, on cores that are busy


def _best(scores: np.ndarray, texts: Sequence[str], options: Decoding) -> tuple[str, int, float]:
    """The best text that isn't banned, with its place and score. The better ones lose their scores."""
    while scores[best := int(scores.argmax())] > BANNED and not allowed(texts[best], options):
        scores[best] = BANNED
    return texts[best], best, float(scores[best])
