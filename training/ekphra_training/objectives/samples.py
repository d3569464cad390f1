"""What the decoder is shown of an example in one step."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ekphra.language.tokenizer import tokenizer_of
from ekphra.models.vocabulary import END
from ekphra.networks.heads import Heads
from ekphra_training.data.sources import SOURCES
from ekphra_training.objectives.evidence import Evidence
from ekphra_training.vocab.names import Mentions

MOST_CAPTIONS = 5
NAMED = 0.05  # of the samples: one of the captions' nouns is given as a vector, and said as NAME
# Where images are synthetic too, the decoder must do without what those lack, or have too good a version of.
WITHOUT_GRID, WITHOUT_LAYOUT, WITHOUT_ATTRIBUTES = 0.25, 0.15, 0.05


@dataclass(frozen=True)
class Sample:
    index: int
    captions: Sequence[Sequence[int]]
    name: str
    grid: bool


class Sampler:
    def __init__(self, heads: Heads, evidence: Evidence, written: Callable[[str], str]) -> None:
        """`written` gives a caption as the decoder is to write it."""
        self._heads, self._evidence, self.tokenizer = heads, evidence, tokenizer_of(heads.vocabulary)
        self._tokens = functools.cache(lambda text: self.tokenizer.encode(written(text)))
        self._rows = {name: row for row, name in enumerate(heads.vocabulary.names)}
        self._mentions = Mentions(self._rows, evidence.examples[:: 1 + len(evidence.examples) // 50_000])

    def draw(self, index: int) -> Sample:
        texts, grid = self._evidence.examples[index].captions, self._evidence.has_grid(index)
        if self._evidence.has_synthetic:
            texts = tuple(texts[n] for n in torch.randperm(len(texts))[:MOST_CAPTIONS].tolist())
            grid = grid and not (self._heads.decoder.training and torch.rand(()) < WITHOUT_GRID)
        if self._rows and torch.rand(()) < NAMED and (drawn := self._mentions.draw(texts)):
            return Sample(index, list(map(self.tokenizer.encode_words, drawn[1])), drawn[0], grid)
        return Sample(index, list(map(self._tokens, texts)), "", grid)

    def scene(self, samples: Sequence[Sample]) -> list[Tensor]:
        """The arguments of the decoder's `encode`, for samples that all have a grid or all lack one."""
        scene = self._evidence.scene([one.index for one in samples], samples[0].grid)
        if self._evidence.has_synthetic and self._heads.decoder.training:
            _, labels, geometry, words, scores = scene
            draws = torch.rand(2, len(samples), device=labels.device)
            no_layout, no_words = draws[0] < WITHOUT_LAYOUT, draws[1] < WITHOUT_ATTRIBUTES
            labels[no_layout], geometry[no_layout] = len(self._heads.vocabulary.labels), 0
            words[no_words], scores[no_words] = END, 0
        if self._rows:
            names = [self._heads.texts[self._rows.get(one.name, 0)] * bool(one.name) for one in samples]
            scene.append(torch.stack(names))
        return scene

    def style(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        """The keyword of `encode`, for a decoder that has styles. The main data set has the fixed one, if any."""
        if not getattr(config := self._heads.config.decoder, "styles", 0):
            return {}
        sources, own = (self._evidence.examples[one.index].source for one in samples), getattr(config, "style", None)
        styles = [SOURCES[source].style if source or own is None else own for source in sources]
        return {"style": torch.tensor(styles, device=next(self._heads.parameters()).device)}
