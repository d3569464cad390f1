"""A student learns its teacher's features of the same images, by least squares."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ekphra.networks.student import Student
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.engine.loop import Objective

Pair = tuple[Corpus, Corpus]  # the student's own encoder's, and the teacher's


class StudentObjective(Objective):
    def __init__(self, student: Student, train: Pair, dev: Pair) -> None:
        self.network, self._student, self._train, self._dev = student, student, train, dev
        self.weights = np.ones(len(train[0]))
        student.calibrate(*(stack_tokens(corpus.spread(), self.device) for corpus in train))

    def loss(self, indices: list[int]) -> Tensor:
        errors, spread = self._errors(self._train, indices), self._student.spread
        return (errors[:, 0] / spread[0] ** 2 + errors[:, 1:].mean(1) / spread[1] ** 2).sum()

    @torch.no_grad()
    def evaluate(self) -> float:
        """The percentage of the pooled vector's variance that it explains."""
        errors = torch.cat([self._errors(self._dev, some)[:, 0] for some in batches(range(len(self._dev[0])), 64)])
        return 100 * float(1 - errors.mean() / self._student.spread[0] ** 2)

    def _errors(self, pair: Pair, indices: Sequence[int]) -> Tensor:
        own, taught = (stack_tokens(map(corpus.features, indices), self.device) for corpus in pair)
        return (self._student(own)[0] - taught).square().mean(2).float()
