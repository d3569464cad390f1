"""The decoder stage: a scene becomes a result."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ekphra import judging, wording
from ekphra.config import DecoderConfig
from ekphra.english import agreeing, plural, split_words, without_ending
from ekphra.errors import ErrorCode
from ekphra.features import Floats
from ekphra.items import Scene
from ekphra.model import Model
from ekphra.naming import Namer, Sight
from ekphra.results import DIGITS, LOW_CONFIDENCE, Candidate, Result
from ekphra.runtimes import Runtime, padded, run_rows
from ekphra.search import BeamSearch, Rules, Sampling, Search, run_searches
from ekphra.stages.base import Stage
from ekphra.vocabulary import END, NAME, UNKNOWN

NAME_ALONE = 0.25  # under this confidence, the sentence around a name is more often wrong than the name


def scene_arrays(scene: Scene, model: Model, name: Floats | None = None) -> tuple[np.ndarray, ...]:
    """The decoder's inputs."""
    decoder = model.config.decoder
    features = scene.features.pooled() if isinstance(decoder, DecoderConfig) and not decoder.grid else scene.features
    arrays = features.tokens(), *evidence_arrays(scene, model)
    if not model.config.names:
        return arrays
    return *arrays, np.zeros(model.config.encoder.width, np.float32) if name is None else name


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


@dataclass(frozen=True)
class Draft:
    text: str  # what follows the caller's prefix
    merit: float  # drafts are ranked by it
    confidence: float
    signs: tuple[float, ...] = ()  # that a calibrated confidence came from


class DecoderStage(Stage[Scene, Result]):
    name = "decoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._start, self._step = runtime.head(model, "decoder_start"), runtime.head(model, "decoder_step")
        self._rules = Rules(model.vocabulary, model.config.decoder.max_words)
        self._namer = Namer(model, runtime) if model.config.names else None
        if model.config.judge:
            self._judge, self._phrases = runtime.head(model, "judge"), judging.Phrases(model.vocabulary)

    def group(self, item: Scene) -> int:
        return item.decoding.width

    def process(self, items: Sequence[Scene]) -> list[Result]:
        return [self._answer(item, drafts) for item, drafts in zip(items, self.draft(items), strict=True)]

    def draft(self, items: Sequence[Scene]) -> list[list[Draft]]:
        """Each item's captions, best first."""
        sights = [self._namer(item) if self._namer else Sight() for item in items]
        arrays = (scene_arrays(item, self.model, sight.vector) for item, sight in zip(items, sights, strict=True))
        state = self._start(*(padded(column, self.runtime) for column in zip(*arrays, strict=True)))
        searches = list(map(self._search, items, sights))
        run_searches(searches, self._step, state, self.runtime)
        pooled = [item.features.pooled().tokens() for item in items]
        foreseen = run_rows(self._judge, pooled, self.runtime) if self.model.config.judge else [()] * len(items)
        return list(map(self._weigh, items, sights, searches, foreseen))

    def refuse(self, scene: Scene) -> Result | None:
        if scene.decoding.words and not self._namer:
            return scene.fail(ErrorCode.INVALID_REQUEST, f"{self.model.id} can't be given words, but default can")
        return super().refuse(scene)

    def _search(self, item: Scene, sight: Sight) -> Search:
        options, judge = item.decoding, self.model.config.judge
        opening = [*options.opening, *sight.opening.split()]
        name = split_words(sight.name)  # neither its noun nor its "pair of" may come again
        again = [[form] for noun in name[-1:] for form in (noun, plural(noun))] + [name[:2]] * (name[1:2] == ["of"])
        rules = self._rules.narrowed(opening, [*wording.banned_phrases(options), *again], naming=bool(sight.name))
        if not options.sample:
            return BeamSearch(rules, options.width, options.width if judge else options.n_best)
        # The image joins the seed: otherwise every image would draw the same numbers.
        random = np.random.default_rng([options.seed, zlib.crc32(item.features.values.tobytes())])
        return Sampling(rules, options.width, options.temperature, random)

    def _weigh(self, item: Scene, sight: Sight, search: Search, foreseen: tuple[Floats, ...]) -> list[Draft]:
        if sight.caption:
            return [Draft(sight.caption, 0, sight.belief)]
        judge, drafts = self.model.config.judge, []
        for ids, score in search.ranked():
            words = [self.model.vocabulary.words[index] for index in ids[len(item.decoding.opening) :]]
            text, likelihood = " ".join(words), score / (len(words) + 1)
            if not judge:
                drafts.append(Draft(_named(text, sight) if sight.name else text, score, math.exp(likelihood)))
                continue
            expected = self._phrases.score(words, foreseen[0])
            signs = judging.signs(expected, likelihood, sight.match)
            confidence = sight.belief * judging.logistic(np.dot(judge.calibration, signs))
            if NAME in (kept := without_ending(text, sight.unseen)) or not sight.name:
                text = kept
            if sight.name and confidence < NAME_ALONE:
                text = f"{sight.opening} a {NAME}".lstrip()
            drafts.append(Draft(_named(text, sight), expected + judge.likelihood * score, confidence, signs))
        return sorted(drafts, key=lambda draft: -draft.merit)

    def _answer(self, item: Scene, drafts: list[Draft]) -> Result:
        options, captions = item.decoding, dict[str, float]()
        for draft in drafts:
            captions.setdefault(wording.sentence(draft.text, options), round(draft.confidence, DIGITS))
        candidates = [Candidate(*one) for one in captions.items()][: options.n_best]
        flags = [LOW_CONFIDENCE] if candidates[0].confidence < self.model.config.decoder.low_confidence else []
        result, attributes = item.answer(self.model.id, candidates, *flags), wording.reworded(item.attributes, options)
        return replace(result, objects=item.objects, attributes=attributes, pooled=item.features.pack())


def _named(text: str, sight: Sight) -> str:
    return agreeing(text.replace(NAME, sight.name))
