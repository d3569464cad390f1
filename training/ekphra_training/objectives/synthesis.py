"""Synthesises the pooled vector of an image that is absent or wasn't encoded, from its captions and its boxes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ekphra.models.vocabulary import UNKNOWN, Vocabulary
from ekphra.schema.features import Features
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example
from ekphra_training.engine.loop import Objective

DRAWS = 3  # images synthetic for each record
SYNTHETIC_SHARE = 0.7  # of a real image's weight, which a record's draws have together
NEIGHBOURS = 32
HIDDEN = 1024


class SynthesisObjective(Objective):
    def __init__(self, vocabulary: Vocabulary, word_vectors: Tensor, train: Corpus, dev: Corpus) -> None:
        """`word_vectors` are the text tower's, one for each word."""
        self._vocabulary, self._train, device, width = vocabulary, train, word_vectors.device, word_vectors.shape[1]
        uses = Counter(word for example in train.examples for word in self._shares(example))
        self._rarity = np.log(len(train) / (np.array([uses[word] for word in range(len(word_vectors))]) + 5))
        self._vectors = (word_vectors - word_vectors.mean(0)).cpu().numpy()

        seen, held_out = (
            stack_tokens((one.features(n).pooled() for n in range(len(one))), device)[:, 0] for one in (train, dev)
        )
        self._mean, self._spread = seen.mean(0), (seen - seen.mean(0)).std()
        self._targets, self._dev_targets = ((one - self._mean) / self._spread for one in (seen, held_out))
        first = nn.Linear(width + len(vocabulary.labels), HIDDEN)
        self.network = nn.Sequential(nn.Dropout(0.1), first, nn.GELU(), nn.Dropout(0.2), nn.Linear(HIDDEN, width))
        self.network.to(device)
        self._inputs, self._dev_inputs = self._describe(train.examples), self._describe(dev.examples)
        self.weights = np.sqrt([len(example.captions) for example in train.examples])

    def loss(self, indices: list[int]) -> Tensor:
        return (self._guess(self._inputs[indices]) - self._targets[indices]).square().mean(1).sum()

    @torch.no_grad()
    def evaluate(self) -> float:
        """The percentage of the variance that it explains."""
        return 100 * (1 - float(functional.mse_loss(self._guess(self._dev_inputs), self._dev_targets)))

    @torch.no_grad()
    def extended(self, records: Sequence[Example]) -> Corpus:
        """The training images, and after them synthetic ones for these records.

        A guess alone would give its captions away. So it gets what the guess for a similar real image missed.
        """
        torch.manual_seed(0)
        guesses = self._guess(self._inputs)
        missed, directions, synthetic = self._targets - guesses, functional.normalize(guesses), list[Features]()
        for start in range(0, len(records), 1024):
            own = self._guess(self._describe(records[start : start + 1024]))
            nearest = (own @ directions.T).topk(min(NEIGHBOURS, len(directions))).indices
            drawn = nearest.gather(1, torch.randint(nearest.shape[1], (len(own), DRAWS)).to(self.device))
            pooled = (own[:, None] + missed[drawn]).flatten(0, 1) * self._spread + self._mean
            synthetic += map(Features.round, pooled[:, None].cpu().numpy())
        return replace(
            self._train,
            examples=[*self._train.examples, *(record for record in records for _ in range(DRAWS))],
            keys=[*self._train.keys, *(b"%x" % number for number in range(len(records)) for _ in range(DRAWS))],
            synthetic=synthetic,
            synthetic_weight=SYNTHETIC_SHARE / DRAWS,
        )

    def _guess(self, inputs: Tensor) -> Tensor:
        return self.network(inputs).float() + 0.2 * inputs[:, : len(self._mean)]

    def _shares(self, example: Example) -> Counter[int]:
        return Counter(word for text in example.captions for word in set(self._vocabulary.encode(text)) - {UNKNOWN})

    def _describe(self, examples: Sequence[Example]) -> Tensor:
        """The sum of each record's word vectors, by their rarity; and how much of the picture each label covers."""
        width, labels = self._vectors.shape[1], self._vocabulary.label_ids
        words, areas = np.zeros((len(examples), width), np.float32), np.zeros((len(examples), len(labels)), np.float32)
        for row, example in enumerate(examples):
            used = list(shares := self._shares(example))
            words[row] = (self._rarity[used] * list(shares.values())) @ self._vectors[used]
            for found in example.objects or ():
                if found.label in labels:
                    areas[row, labels[found.label]] += found.box.width * found.box.height
        parts = width**0.5 * functional.normalize(torch.as_tensor(words)), 8 * torch.as_tensor(areas).clamp(0, 1).sqrt()
        return torch.cat(parts, dim=1).to(self.device)
