"""A student learns its teacher's features of the same images, by least squares."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ekphra.networks.student import Student
from ekphra.schema.features import Features
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.engine.loop import Objective

CELL_SHARE = 0.25  # that a step sees: it is quicker, and the student learns less by heart

Pair = tuple[Corpus, Corpus]  # the student's own encoder's, and the teacher's


class StudentObjective(Objective):
    def __init__(self, student: Student, train: Pair, dev: Pair) -> None:
        self.network, self._student, self._train, self._dev = student, student, train, dev
        self.weights = train[0].weights
        self._cells = len(train[0].features(0).values) - 1
        student.calibrate(stack_tokens(train[1].spread(), self.device))

    def loss(self, indices: list[int]) -> Tensor:
        cells = 1 + torch.randperm(self._cells)[: int(CELL_SHARE * self._cells)].numpy()
        errors = self._errors(self._train, indices, np.append(0, cells))
        return (
            errors[:, 0] / self._student.spread[0] ** 2 + errors[:, 1:].mean(1) / self._student.spread[1] ** 2
        ).sum()

    @torch.no_grad()
    def evaluate(self) -> float:
        """The percentage of the pooled vector's variance that it explains."""
        every, runs = np.arange(1 + self._cells), batches(range(len(self._dev[0])), 64)
        errors = torch.cat([self._errors(self._dev, some, every)[:, 0] for some in runs])
        return 100 * float(1 - errors.mean() / self._student.spread[0] ** 2)

    def _errors(self, pair: Pair, indices: Sequence[int], tokens: np.ndarray) -> Tensor:
        own, taught = (
            stack_tokens((Features(one.values[tokens], one.scales[tokens]) for one in some), self.device)
            for some in (map(corpus.features, indices) for corpus in pair)
        )
        return (self._student(own)[0].float() - taught).square().mean(2)
