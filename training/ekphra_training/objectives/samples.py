"""What the decoder is shown of an example in one step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ekphra.models.vocabulary import END
from ekphra.networks.heads import Heads
from ekphra.schema.words import split_words
from ekphra_training.objectives.evidence import Evidence
from ekphra_training.vocab.names import Mentions

NAMED = 0.12  # of the samples: one of the captions' nouns is given as a vector, and said as NAME
WITHOUT_EVIDENCE = 0.08  # of the samples lack the layout, and as many the attributes: synthetic ones are too good


@dataclass(frozen=True)
class Sample:
    index: int
    captions: Sequence[Sequence[str]]
    name: str


class Sampler:
    def __init__(self, heads: Heads, evidence: Evidence) -> None:
        self._heads, self._evidence, self._has_synthetic = heads, evidence, evidence.has_synthetic
        self._rows = {name: row for row, name in enumerate(heads.vocabulary.names)}
        self._mentions = Mentions(self._rows, evidence.examples) if self._rows else None

    def draw(self, index: int) -> Sample:
        texts = self._evidence.examples[index].captions
        if self._mentions and torch.rand(()) < NAMED and (drawn := self._mentions.draw(texts)):
            return Sample(index, drawn[1], drawn[0])
        return Sample(index, list(map(split_words, texts)), "")

    def scene(self, samples: Sequence[Sample]) -> list[Tensor]:
        """The arguments of the decoder's `encode`."""
        scene = self._evidence.scene([one.index for one in samples])
        if self._has_synthetic and self._heads.decoder.training:
            _, labels, geometry, words, scores = scene
            no_layout, no_words = torch.rand(2, len(samples), device=labels.device) < WITHOUT_EVIDENCE
            labels[no_layout], geometry[no_layout] = len(self._heads.vocabulary.labels), 0
            words[no_words], scores[no_words] = END, 0
        if self._rows:
            scene.append(
                torch.stack([self._heads.texts[self._rows.get(one.name, 0)] * bool(one.name) for one in samples])
            )
        return scene
