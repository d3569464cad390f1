"""The structured hinge loss of DS-SJE and DA-SJE (Reed et al. 2016)."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ekphra.networks.embedding import JointEmbedding
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.engine import workers
from ekphra_training.engine.loop import Objective, Schedule
from ekphra_training.metrics.zero_shot import group_classes, zero_shot

MARGIN = 1.0
COSINE_SCALE = 4.0  # so that the margin is a quarter of the best score

Pair = tuple[int, int, int]  # a view, an image, and one of its captions


def hinge(scores: Tensor, symmetric: bool) -> Tensor:
    """`scores` is (images, texts), with the true pairs on the diagonal. Violations are summed."""
    wrong, true = 1 - torch.eye(len(scores), device=scores.device), scores.diagonal()
    against_texts = ((MARGIN + scores - true[:, None]).relu() * wrong).sum()
    return against_texts + ((MARGIN + scores - true).relu() * wrong).sum() if symmetric else against_texts


class EmbeddingObjective(Objective):
    network: JointEmbedding

    def __init__(self, network: JointEmbedding, views: Sequence[Corpus], dev: Corpus, by_folder: bool, symmetric: bool):
        self.network, self._views, self._dev = network, views, dev
        self._by_folder, self._symmetric = by_folder, symmetric
        self.classes, self.weights = group_classes(views[0].examples, by_folder), np.ones(len(views[0]))

    def batches(self, schedule: Schedule) -> Iterator[list[Pair]]:
        """One image from each of some classes."""
        for step in count():
            random, batch = np.random.default_rng([schedule.seed, step]), []
            chosen = random.choice(len(self.classes), schedule.batch_size, replace=False)
            for own, (view, image, caption) in zip(
                chosen, random.integers(2**31, size=(len(chosen), 3)).tolist(), strict=True
            ):
                index = self.classes[own][image % len(self.classes[own])]
                batch.append((view % len(self._views), index, caption % len(self._views[0].examples[index].captions)))
            yield batch

    def own_loss(self, batch: list[Pair]) -> Tensor:
        return self.loss(batch)

    def loss(self, indices: list[Pair]) -> Tensor:
        """Every pair counts in every other's loss. So a worker scores all images against its own texts, and takes the
        other scores as given."""
        own, network = slice(workers.rank(), None, workers.count()), self.network
        tokens = stack_tokens((self._views[view].features(index).pooled() for view, index, _ in indices), self.device)
        texts = network.encode([self._views[0].examples[index].captions[caption] for _, index, caption in indices[own]])
        scores = torch.zeros(len(indices), len(indices), device=self.device)
        scale = COSINE_SCALE if network.config.cosine else 1
        scores[:, own] = scale * (network.images(tokens) @ network.texts(texts).T).float()
        workers.add_up([every := scores.detach().clone()])
        loss = hinge(every + scores - scores.detach(), self._symmetric)
        return loss - loss.detach() * (1 - 1 / workers.count())

    def evaluate(self) -> float:
        return float(np.mean(list(zero_shot(self.network, self._dev, self._by_folder).values())))
