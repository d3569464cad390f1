"""Attribute words: each is scored against the share of an image's captions that use it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.networks.attributes import FOLDS
from ekphra.networks.heads import Heads
from ekphra.stages import AttributeStage, DetectorStage
from ekphra.vocabulary import split_words
from ekphra_training.corpus import Corpus, stack_tokens
from ekphra_training.loop import Objective
from ekphra_training.scenes import corpus_scenes, dev_runtime, run_stages


class AttributeObjective(Objective):
    def __init__(self, heads: Heads, train: Corpus, dev: Corpus) -> None:
        self.heads, self.train, self.dev = heads, train, dev
        self.network = heads.attributes
        self.weights = np.ones(len(train))
        self._columns = {word: column for column, word in enumerate(heads.vocabulary.attributes)}

    def loss(self, indices: list[int]) -> Tensor:
        shares = np.zeros((len(indices), len(self._columns)), np.float32)
        captions = [self.train.examples[index].captions for index in indices]
        for row, texts in enumerate(captions):
            for text in texts:
                shares[row, [self._columns[word] for word in self._columns.keys() & split_words(text)]] += 1 / len(
                    texts
                )
        wanted = torch.as_tensor(shares, device=self.device).clamp(max=1)
        weight = torch.tensor([[len(texts) ** 0.5] for texts in captions], device=self.device)
        return functional.binary_cross_entropy_with_logits(self.logits(indices, 0), wanted, weight, reduction="sum")

    def logits(self, indices: Sequence[int], shift: int) -> Tensor:
        """From the member that learns each training image, or with a `shift` of 1, from one that never saw it."""
        members = np.array([(int(self.train.keys[index], 16) + shift) % FOLDS for index in indices])
        logits = torch.zeros(len(indices), len(self._columns), device=self.device)
        for member in set(members.tolist()):
            rows = np.flatnonzero(members == member).tolist()
            tokens = stack_tokens((self.train.features(indices[row]).coarse() for row in rows), self.device)
            logits[rows] = self.heads.attributes.members[member](tokens)
        return logits

    def evaluate(self) -> float:
        """The percentage of reported words that some caption uses."""
        model = self.heads.to_model()
        stages = (DetectorStage, AttributeStage)
        scenes = run_stages(stages, corpus_scenes(self.dev, model), model, dev_runtime(self.device))
        hits = []
        for scene, example in zip(scenes, self.dev.examples, strict=True):
            used = set(split_words(" ".join(example.captions)))
            hits += [attribute.word in used for attribute in scene.attributes]
        return 100 * float(np.mean(hits))
