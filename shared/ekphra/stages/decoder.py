"""The decoder stage: a scene becomes a result."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra.decoding.beam_search import BeamSearch, Sampling, Search
from ekphra.decoding.constraints import Constraints, LogitsProcessor
from ekphra.decoding.rescoring import Hypothesis, Rescorer
from ekphra.language import wording
from ekphra.language.english import plural
from ekphra.language.tagging import Tagging, ZeroShotTagger
from ekphra.models.config import DecoderConfig
from ekphra.models.model import Model
from ekphra.models.vocabulary import END, UNKNOWN
from ekphra.runtimes import Runtime, padded
from ekphra.schema.errors import ErrorCode
from ekphra.schema.features import Array, Floats
from ekphra.schema.items import Scene, Ticket
from ekphra.schema.options import Decoding
from ekphra.schema.results import DIGITS, LOW_CONFIDENCE, VAGUE, Candidate, Result
from ekphra.schema.words import split_words
from ekphra.stages.base import Batch, NetworkStage

REPORTED = 10  # attributes in a result; a decoder may read more


def scene_arrays(scene: Scene, model: Model, name: Floats | None = None) -> tuple[np.ndarray, ...]:
    """The decoder's inputs, after the features."""
    arrays = evidence_arrays(scene, model)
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


class DecoderStage(NetworkStage):
    name = "decoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._start, self._step = runtime.head(model, "decoder_start"), runtime.head(model, "decoder_step")
        decoder = model.config.decoder
        self._verbatim = isinstance(decoder, DecoderConfig) and decoder.verbatim
        may_repeat = isinstance(decoder, DecoderConfig) and decoder.repeats
        self._processor = LogitsProcessor(model.vocabulary, decoder.max_words, runtime, may_repeat)
        self._tagger = ZeroShotTagger(model, runtime) if model.config.names else None
        self._reranker = runtime.head(model, "reranker") if model.config.reranker else None
        self._rescorer = Rescorer(model, self._processor)

    def group(self, item: Scene) -> tuple[int, bool]:
        return item.decoding.width, item.decoding.sample

    def process(self, batch: Batch) -> Batch:
        scenes = self._pooled(batch)
        return Batch(list(map(self._answer, scenes, self.hypotheses(batch, scenes))))

    def hypotheses(self, batch: Batch, scenes: Sequence[Scene]) -> list[list[Hypothesis]]:
        """Each row's captions, best first. `scenes` are the batch's, with their pooled vectors."""
        taggings = [self._tagger(scene) if self._tagger else Tagging() for scene in scenes]
        captions = self._search(scenes, taggings).run(self._step, self._first_state(batch, taggings))
        return list(
            map(self._rescorer, (one.decoding for one in scenes), taggings, captions, self.phrase_weights(batch))
        )

    def phrase_weights(self, batch: Batch) -> Floats:
        """How much people would use each of the reranker's phrases. Without a reranker there are none."""
        if not self._reranker:
            return np.zeros((len(batch.items), 0), np.float32)
        return self.runtime.fetch(self._reranker(batch.features.pooled().tokens())[0])[: len(batch.items)]

    def refuse(self, item: Ticket) -> Result | None:
        if item.decoding.words and not self._tagger:
            return item.fail(ErrorCode.INVALID_REQUEST, f"{self.model.id} can't be given words, but default can")
        return None

    def _pooled(self, batch: Batch) -> list[Scene]:
        return Batch(batch.items, batch.features.pooled()).apart(self.runtime)

    def _first_state(self, batch: Batch, taggings: Sequence[Tagging]) -> Sequence[Array]:
        rows = (scene_arrays(scene, self.model, one.vector) for scene, one in zip(batch.items, taggings, strict=True))
        return self._start(
            batch.features.tokens(), *(padded(column, self.runtime) for column in zip(*rows, strict=True))
        )

    def _search(self, items: Sequence[Scene], taggings: Sequence[Tagging]) -> Search:
        options = [item.decoding for item in items]
        processor, width = self._processor.narrowed(list(map(_constraints, options, taggings))), options[0].width
        if not options[0].sample:
            return BeamSearch(
                processor, width, [width if self.model.config.reranker else one.n_best for one in options]
            )
        # The image joins the seed: otherwise every image would draw the same numbers.
        seeds = [(item.decoding.seed, zlib.crc32(item.features.values.tobytes())) for item in items]
        return Sampling(processor, width, [one.temperature for one in options], seeds)

    def _answer(self, item: Scene, hypotheses: list[Hypothesis]) -> Result:
        if not hypotheses:
            return item.fail(ErrorCode.INVALID_REQUEST, "every caption that was found has a banned word")
        options, captions = item.decoding, dict[str, float]()
        for hypothesis in hypotheses:
            captions.setdefault(
                wording.sentence(hypothesis.text, options, self._verbatim), round(hypothesis.confidence, DIGITS)
            )
        candidates = [Candidate(*one) for one in captions.items()][: options.n_best]
        flags = [LOW_CONFIDENCE] if candidates[0].confidence < self.model.config.decoder.low_confidence else []
        flags += [VAGUE] if wording.is_vague(candidates[0].caption.removeprefix(options.prefix)) else []
        result, attributes = item.answer(self.model.id, candidates, *flags), wording.reworded(item.attributes, options)
        return replace(result, objects=item.objects, attributes=attributes[:REPORTED], pooled=item.features.pack())


def _constraints(options: Decoding, tagging: Tagging) -> Constraints:
    name = split_words(tagging.name)  # neither its noun nor its "pair of" may come again
    again = [[form] for noun in name[-1:] for form in (noun, plural(noun))] + [name[:2]] * (name[1:2] == ["of"])
    return Constraints(
        [*options.opening, *tagging.opening.split()], [*wording.banned_phrases(options), *again], bool(name)
    )
