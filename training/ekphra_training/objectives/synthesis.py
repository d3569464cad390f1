"""Synthesises the pooled vector of an image that is absent or wasn't encoded, from its captions and its boxes.

A record's guess is the text tower's vector, scaled, where its source is worth the tower's time. For the rest, a small
network guesses from a bag of the words' vectors.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ekphra.models.vocabulary import Vocabulary
from ekphra.schema.features import Features
from ekphra.schema.words import split_words
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example
from ekphra_training.data.sources import SOURCES
from ekphra_training.engine.loop import Objective

DRAWS = 2  # synthetic images for a record that is drawn once an epoch
NEIGHBOURS = 48
HIDDEN = 1024
TEXT_SCALE = 0.4  # of a standardised text vector, in the image's

Encode = Callable[[Sequence[str]], Tensor]


class SynthesisObjective(Objective):
    def __init__(
        self,
        vocabulary: Vocabulary,
        words: Tensor,
        encode: Encode,
        train: Corpus,
        records: Sequence[Example],
        dev: Corpus,
    ) -> None:
        """`words` are the text tower's vectors for the attribute words, and `encode` gives those of any texts."""
        self._vocabulary, self._train, self._records = vocabulary, train, records
        device, width = words.device, words.shape[1]
        self._columns = {word: column for column, word in enumerate(vocabulary.attributes)}
        uses = Counter(word for example in (*train.examples, *records) for word in self._shares(example))
        self._rarity = np.log((len(train) + len(records)) / (np.array([uses[n] for n in range(len(words))]) + 25))
        self._vectors = (words - words.mean(0)).cpu().numpy()

        seen, held_out = (
            stack_tokens((one.features(n).pooled() for n in range(len(one))), device)[:, 0] for one in (train, dev)
        )
        self._mean, self._spread = seen.mean(0), (seen - seen.mean(0)).std()
        self._seen, self._dev_targets = ((one - self._mean) / self._spread for one in (seen, held_out))
        self._from_tower = self._tower_guesses(encode)
        first = nn.Linear(width + len(vocabulary.labels), HIDDEN)
        self.network = nn.Sequential(nn.Dropout(0.1), first, nn.GELU(), nn.Dropout(0.2), nn.Linear(HIDDEN, width))
        self.network.to(device)
        read = [record for record in records if _text(record) in self._from_tower]  # they teach it the rarer words
        self._targets = torch.cat([self._seen, *(self._from_tower[_text(record)][None] for record in read)])
        self._inputs, self._dev_inputs = self._describe([*train.examples, *read]), self._describe(dev.examples)
        self.weights = np.sqrt([min(len(example.captions), 5) for example in (*train.examples, *read)])

    def loss(self, indices: list[int]) -> Tensor:
        return (self._predict(self._inputs[indices]) - self._targets[indices]).square().mean(1).sum()

    @torch.no_grad()
    def evaluate(self) -> float:
        """The percentage of the variance that it explains."""
        return 100 * (1 - float(functional.mse_loss(self._predict(self._dev_inputs), self._dev_targets)))

    @torch.no_grad()
    def extended(self) -> Corpus:
        """The training images, and after them synthetic ones for the records.

        A guess alone would give its captions away. So it gets what the guess for a similar real image missed.
        """
        torch.manual_seed(0)
        weights = [SOURCES[record.source].weight for record in self._records]
        draws = [math.ceil(DRAWS * weight) for weight in weights]
        drawn = [record for record, count in zip(self._records, draws, strict=True) for _ in range(count)]
        guesses = self._guess(self._train.examples)
        missed, directions, synthetic = self._seen - guesses, functional.normalize(guesses), list[Features]()
        is_open = torch.tensor([bool(_style(one)) for one in self._train.examples], device=self.device)
        for some in batches(drawn, 1024):
            own, own_open = self._guess(some), torch.tensor([bool(_style(one)) for one in some], device=self.device)
            likeness = own @ directions.T + 1e3 * (own_open[:, None] == is_open)
            nearest = likeness.topk(min(NEIGHBOURS, len(directions))).indices
            chosen = nearest.gather(1, torch.randint(nearest.shape[1], (len(own), 1)).to(self.device))
            pooled = (own[:, None] + missed[chosen]) * self._spread + self._mean
            synthetic += map(Features.round, pooled.cpu().numpy())
        return replace(
            self._train,
            examples=[*self._train.examples, *drawn],
            keys=[*self._train.keys, *(b"%x" % number for number, count in enumerate(draws) for _ in range(count))],
            synthetic=synthetic,
            synthetic_weights=np.repeat(np.divide(weights, draws), draws).tolist(),
        )

    def _tower_guesses(self, encode: Encode) -> dict[str, Tensor]:
        """Texts and images lie apart, so the texts are moved by the gap between the real pairs."""
        pairs = [row for row, example in enumerate(self._train.examples) if SOURCES[example.source].encoded]
        if not pairs:
            return {}
        read = (record for record in self._records if SOURCES[record.source].encoded)
        texts = [*(_text(self._train.examples[row]) for row in pairs), *map(_text, read)]
        vectors = encode(texts).to(self._seen.device)
        vectors -= vectors[: len(pairs)].mean(0)
        return dict(zip(texts, TEXT_SCALE * vectors / vectors.std() + self._seen[pairs].mean(0), strict=True))

    def _guess(self, examples: Sequence[Example]) -> Tensor:
        rows = zip(examples, self._predict(self._describe(examples)), strict=True)
        return torch.stack([self._from_tower.get(_text(example), row) for example, row in rows])

    def _predict(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).float() + 0.2 * inputs[:, : len(self._mean)]

    def _shares(self, example: Example) -> Counter[int]:
        words = (word for text in example.captions for word in self._columns.keys() & split_words(text))
        return Counter(sorted(map(self._columns.__getitem__, words)))

    def _describe(self, examples: Sequence[Example]) -> Tensor:
        """The sum of each record's word vectors, by their rarity; and how much of the picture each label covers."""
        width, labels = self._vectors.shape[1], self._vocabulary.label_ids
        words, areas = np.zeros((len(examples), width), np.float32), np.zeros((len(examples), len(labels)), np.float32)
        for row, example in enumerate(examples):
            used = list(shares := self._shares(example))
            words[row] = np.einsum("w,wd->d", self._rarity[used] * list(shares.values()), self._vectors[used])
            for found in example.objects or ():
                if found.label in labels:
                    areas[row, labels[found.label]] += found.box.width * found.box.height
        parts = width**0.5 * functional.normalize(torch.as_tensor(words)), 8 * torch.as_tensor(areas).clamp(0, 1).sqrt()
        return torch.cat(parts, dim=1).to(self._mean.device)


def _text(example: Example) -> str:
    """Two captions tell more than one, and the tower takes as long."""
    return " ".join(" ".join(example.captions[:2]).split())


def _style(example: Example) -> int:
    return SOURCES[example.source].style
