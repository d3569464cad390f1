"""The decoder stage: a scene becomes a result."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra import wording
from ekphra.config import DecoderConfig
from ekphra.drafts import Draft, Editor
from ekphra.english import plural, split_words
from ekphra.errors import ErrorCode
from ekphra.features import Floats
from ekphra.items import Scene
from ekphra.model import Model
from ekphra.naming import Namer, Sight
from ekphra.options import Decoding
from ekphra.results import DIGITS, LOW_CONFIDENCE, Candidate, Result
from ekphra.rules import Brief, Rules
from ekphra.runtimes import Array, Runtime, padded, run_rows
from ekphra.search import BeamSearch, Sampling, Search
from ekphra.stages.base import Stage
from ekphra.vocabulary import END, UNKNOWN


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


class DecoderStage(Stage[Scene, Result]):
    name = "decoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._start, self._step = runtime.head(model, "decoder_start"), runtime.head(model, "decoder_step")
        self._rules = Rules(model.vocabulary, model.config.decoder.max_words, runtime)
        self._namer = Namer(model, runtime) if model.config.names else None
        self._judge = runtime.head(model, "judge") if model.config.judge else None
        self._editor = Editor(model)

    def group(self, item: Scene) -> tuple[int, bool]:
        return item.decoding.width, item.decoding.sample

    def process(self, items: Sequence[Scene]) -> list[Result]:
        return [self._answer(item, drafts) for item, drafts in zip(items, self.draft(items), strict=True)]

    def draft(self, items: Sequence[Scene]) -> list[list[Draft]]:
        """Each item's captions, best first."""
        sights = [self._namer(item) if self._namer else Sight() for item in items]
        captions = self._search(items, sights).run(self._step, self._first_state(items, sights))
        return list(map(self._editor, (item.decoding for item in items), sights, captions, self.foresee(items)))

    def foresee(self, items: Sequence[Scene]) -> list[Floats]:
        """How much people would use each of the judge's phrases. Without a judge there are none."""
        if not self._judge:
            return [np.zeros(0, np.float32)] * len(items)
        return [
            row for (row,) in run_rows(self._judge, [one.features.pooled().tokens() for one in items], self.runtime)
        ]

    def likelihoods(self, items: Sequence[Scene], text: str) -> np.ndarray:
        """The log probability that a transformer gives the words of `text` that it knows, for each item."""
        words = np.array([END, *self.model.vocabulary.encode(text), END][: self._rules.max_words + 2])
        places, runtime = np.arange(len(words) - 1), self.runtime
        said, visible = padded([words[:-1]], runtime), padded([np.tri(len(places), dtype=bool)], runtime)
        every = self._step(said, places[None], visible, *self._first_state(items, [Sight()] * len(items)))[0]
        return (runtime.fetch(every)[: len(items), places, words[1:]] * (words[1:] != UNKNOWN)).sum(axis=1)

    def refuse(self, scene: Scene) -> Result | None:
        if scene.decoding.words and not self._namer:
            return scene.fail(ErrorCode.INVALID_REQUEST, f"{self.model.id} can't be given words, but default can")
        return super().refuse(scene)

    def _first_state(self, items: Sequence[Scene], sights: Sequence[Sight]) -> Sequence[Array]:
        arrays = (scene_arrays(item, self.model, sight.vector) for item, sight in zip(items, sights, strict=True))
        return self._start(*(padded(column, self.runtime) for column in zip(*arrays, strict=True)))

    def _search(self, items: Sequence[Scene], sights: Sequence[Sight]) -> Search:
        options = [item.decoding for item in items]
        rules, width = self._rules.narrowed(list(map(_brief, options, sights))), options[0].width
        if not options[0].sample:
            return BeamSearch(rules, width, [width if self.model.config.judge else one.n_best for one in options])
        # The image joins the seed: otherwise every image would draw the same numbers.
        seeds = [(item.decoding.seed, zlib.crc32(item.features.values.tobytes())) for item in items]
        return Sampling(rules, width, [one.temperature for one in options], seeds)

    def _answer(self, item: Scene, drafts: list[Draft]) -> Result:
        options, captions = item.decoding, dict[str, float]()
        for draft in drafts:
            captions.setdefault(wording.sentence(draft.text, options), round(draft.confidence, DIGITS))
        candidates = [Candidate(*one) for one in captions.items()][: options.n_best]
        flags = [LOW_CONFIDENCE] if candidates[0].confidence < self.model.config.decoder.low_confidence else []
        result, attributes = item.answer(self.model.id, candidates, *flags), wording.reworded(item.attributes, options)
        return replace(result, objects=item.objects, attributes=attributes, pooled=item.features.pack())


def _brief(options: Decoding, sight: Sight) -> Brief:
    name = split_words(sight.name)  # neither its noun nor its "pair of" may come again
    again = [[form] for noun in name[-1:] for form in (noun, plural(noun))] + [name[:2]] * (name[1:2] == ["of"])
    return Brief([*options.opening, *sight.opening.split()], [*wording.banned_phrases(options), *again], bool(name))
