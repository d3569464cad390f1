"""The decoder stage: a scene becomes a result."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra.items import Scene
from ekphra.model import Model
from ekphra.results import DIGITS, LOW_CONFIDENCE, Candidate, Result
from ekphra.runtimes import Runtime
from ekphra.search import BeamSearch, Rules, Sampling, Search, run_searches
from ekphra.stages.base import Stage, padded
from ekphra.vocabulary import END, UNKNOWN


def scene_arrays(scene: Scene, model: Model) -> tuple[np.ndarray, ...]:
    """The decoder's inputs."""
    return scene.features.tokens(), *evidence_arrays(scene, model)


def evidence_arrays(scene: Scene, model: Model) -> tuple[np.ndarray, ...]:
    """Labels, geometry (each box and its score), attribute words and their scores."""
    vocabulary, slots = model.vocabulary, model.config.decoder.objects
    count = model.config.attributes.count if model.config.attributes else 1
    known = [found for found in scene.objects if found.label in vocabulary.label_ids]
    labels, geometry = np.full(slots, len(vocabulary.labels), np.int64), np.zeros((slots, 5), np.float32)
    for slot, found in enumerate(known[:slots]):
        labels[slot] = vocabulary.label_ids[found.label]
        geometry[slot] = found.box.left, found.box.top, found.box.width, found.box.height, found.score
    words, scores = np.full(count, END, np.int64), np.zeros(count, np.float32)
    for slot, attribute in enumerate(scene.attributes[:count]):
        words[slot], scores[slot] = vocabulary.word_ids.get(attribute.word, UNKNOWN), attribute.score
    return labels, geometry, words, scores


class DecoderStage(Stage[Scene, Result]):
    name = "decoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._start, self._step = runtime.head(model, "decoder_start"), runtime.head(model, "decoder_step")
        self._rules = Rules(model.vocabulary, model.config.decoder.max_words)

    def group(self, item: Scene) -> int:
        return item.decoding.width

    def process(self, items: Sequence[Scene]) -> list[Result]:
        columns = zip(*(scene_arrays(item, self.model) for item in items), strict=True)
        state = self._start(*(padded(column, self.runtime) for column in columns))
        searches = [self._search(item) for item in items]
        run_searches(searches, self._step, state, self.runtime)
        return [self._answer(item, search) for item, search in zip(items, searches, strict=True)]

    def _search(self, item: Scene) -> Search:
        options = item.decoding
        if not options.sample:
            return BeamSearch(self._rules, options.width, options.n_best)
        # The image joins the seed: otherwise every image would draw the same numbers.
        random = np.random.default_rng([options.seed, zlib.crc32(item.features.values.tobytes())])
        return Sampling(self._rules, options.width, options.temperature, random)

    def _answer(self, item: Scene, search: Search) -> Result:
        candidates = [
            Candidate(self.model.vocabulary.sentence(words), round(math.exp(score / (len(words) + 1)), DIGITS))
            for words, score in search.ranked()[: item.decoding.n_best]
        ]
        flags = [LOW_CONFIDENCE] if candidates[0].confidence < self.model.config.decoder.low_confidence else []
        return replace(item.answer(self.model.id, candidates, *flags), objects=item.objects, attributes=item.attributes)
