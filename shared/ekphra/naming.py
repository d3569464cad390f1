"""What the encoder's text tower sees in an image: a thing that the decoder has no word for, or no photo at all."""

import functools
import threading
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from ekphra.english import with_article
from ekphra.features import Floats
from ekphra.items import Scene
from ekphra.model import Model
from ekphra.options import Decoding
from ekphra.runtimes import Runtime
from ekphra.text import TextTower
from ekphra.wording import allowed

# All in cosines between an image and a text. A good match has about 0.1.
SCALE = 117.0  # SigLIP's own, which turns them into log odds
LEAST = 0.06  # for a name to be used
NAME_LEAD = 0.02  # of a name over all that the decoder says by itself
FAVOUR = 0.015  # added to the caller's words
KIND_LEAD = 0.0  # of a kind of picture over all names
KIND_DOUBT = 0.01  # within this of the best name, a kind makes any scene doubtful
REMEMBERED_WORDS = 4096


def name_prompt(name: str) -> str:
    return f"a photo of {with_article(name)}"


@dataclass(frozen=True)
class Sight:
    """A whole `caption`, or else what the decoder is given."""

    caption: str = ""
    opening: str = ""
    name: str = ""
    vector: Floats | None = None  # the name's
    belief: float = 1.0  # that the caption is of the right kind and thing, out of those that are known
    match: float = 0.0  # of the best name


class Namer:
    def __init__(self, model: Model, runtime: Runtime) -> None:
        assert model.config.names
        self._unasked, self._vocabulary = model.config.names.unasked, model.vocabulary
        texts = safetensors.numpy.load(model.weights)["texts"].astype(np.float32)
        self._names, self._kinds = np.split(texts, [len(model.vocabulary.names)])
        self._encoder, self._runtime, self._loading = model.config.encoder, runtime, threading.Lock()
        self._tower = functools.cache(self._load_tower)
        self._vector = functools.lru_cache(REMEMBERED_WORDS)(self._encode)

    def __call__(self, scene: Scene) -> Sight:
        options, image, known = scene.decoding, scene.features.direction(), self._vocabulary
        names, kinds = [*known.names, *options.words], self._kinds @ image
        scores = np.append(self._names @ image, [self._vector(word) @ image + FAVOUR for word in options.words])
        if not self._unasked:
            scores[known.familiar : len(known.names)] = kinds[:] = -1
        best, kind = _best(scores, names, options), _best(kinds, list(known.kinds), options)
        name, match, lead = names[best], float(scores[best]), float(kinds[kind] - scores[best])
        odds = np.exp(SCALE * (np.append(scores, kinds) - max(match, kinds[kind])))
        shares, opening = odds / odds.sum(), ""
        if lead > KIND_LEAD:
            said = known.kinds[kind][0].lower() + known.kinds[kind][1:]
            if said.endswith("."):
                return Sight(said[:-1], belief=float(shares[len(names) + kind]))
            opening = said
        elif (
            scene.on_white
            and self._unasked
            and allowed(plain := f"{with_article(name)} on a white background", options)
        ):
            return Sight(plain, belief=float(shares[best]))
        belief = 1 - float(shares[len(names) :].sum())
        if match < LEAST or match < scores[: known.familiar].max(initial=-1) + NAME_LEAD * (best < len(known.names)):
            return Sight(opening=opening, belief=belief, match=match)
        vector = self._names[best] if best < len(known.names) else self._vector(name)
        return Sight(opening=opening, name=name, vector=vector, belief=belief, match=match)

    def _encode(self, word: str) -> Floats:
        with self._loading:
            tower = self._tower()
        return tower([name_prompt(word)])[0]

    def _load_tower(self) -> TextTower:
        return TextTower(self._encoder, self._runtime)


def _best(scores: np.ndarray, texts: list[str], options: Decoding) -> int:
    """What is banned gets the lowest score."""
    while scores[best := int(scores.argmax())] > -1 and not allowed(texts[best], options):
        scores[best] = -1
    return best
