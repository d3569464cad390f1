"""Task-aligned detection (Feng et al. 2021): an object is learnt by the cells that already see it best."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.networks.heads import Heads
from ekphra.stages import DetectorStage
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example
from ekphra_training.data.scenes import dev_runtime, predict_corpus
from ekphra_training.data.sources import PLAIN
from ekphra_training.engine.loop import Objective
from ekphra_training.metrics.average_precision import average_precision
from ekphra_training.metrics.chair import present_objects

MOST_OBJECTS = 24  # the largest of an image; the grid is too coarse for the rest of a crowd
CELLS_AN_OBJECT = 9
BOX_WEIGHT = 4.0
LARGE = 0.03  # of the picture
RARE = 0.04  # of the images


def overlap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes given by their corners."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).clamp(min=0)
        return sides[..., 0] * sides[..., 1]

    (low, high), (other_low, other_high) = first.chunk(2, -1), second.chunk(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-9
    hull = area(low.minimum(other_low), high.maximum(other_high)) + 1e-9
    return shared / union, shared / union - 1 + union / hull


def repeat_factors(examples: Sequence[Example]) -> np.ndarray:
    """How often to draw each image, 1 on average: more if it shows a rare object large (Gupta et al. 2019)."""
    shown = [
        {one.label for one in example.objects or () if one.box.width * one.box.height > LARGE} for example in examples
    ]
    counts = Counter(label for labels in shown for label in labels)
    rarest = np.array([min(map(counts.__getitem__, labels), default=len(examples)) for labels in shown])
    factors = np.sqrt(RARE * len(examples) / rarest).clip(1, 5)
    return factors / factors.mean()


class DetectorObjective(Objective):
    def __init__(self, heads: Heads, train: Corpus, dev: Corpus, balanced: bool = False) -> None:
        self.heads, self.train, self.dev = heads, train, dev
        self.network = heads.detector
        self.weights = np.array([example.objects is not None for example in train.examples], float)
        if balanced:
            self.weights *= repeat_factors(train.examples)
        self.weights += [example.source == PLAIN for example in train.examples]

    def loss(self, indices: list[int]) -> Tensor:
        logits, boxes = self.heads.detector.propose(stack_tokens(map(self.train.features, indices), self.device))
        labels, truth = self._targets(indices)
        owner, quality = self._assign(logits, boxes, labels, truth)
        wanted = torch.zeros_like(logits).scatter_(2, labels.gather(1, owner)[..., None], quality[..., None])
        naming = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)
        naming = (naming * torch.tensor(list(map(self._known, indices)), device=self.device)).sum(1)
        placing = (quality * (1 - overlap(boxes, truth.take_along_dim(owner[..., None], 1))[1])).sum(1)
        return ((naming + BOX_WEIGHT * placing) / (quality.sum(1) + 5)).sum()

    def evaluate(self) -> float:
        """AP50, counting faint proposals too."""
        model = self.heads.to_model()
        assert model.config.detector
        model = replace(model, config=replace(model.config, detector=replace(model.config.detector, threshold=0.05)))
        found = predict_corpus(
            [DetectorStage], self.dev, model, dev_runtime(self.device), lambda _, scene: scene.objects
        )
        return average_precision(found, self.dev.examples)["AP50"]

    def _known(self, index: int) -> list[bool]:
        """The labels that an image teaches. With no boxes, it teaches that what its captions don't name isn't there.

        That keeps the detector from taking a llama for a sheep.
        """
        example = self.train.examples[index]
        unsure = set() if example.objects is not None else {"person", *present_objects(example)}
        return [label not in unsure for label in self.heads.vocabulary.labels]

    def _targets(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        """Labels (batch, objects) and corners (batch, objects, 4). Unused slots lie outside the image."""
        labels = np.zeros((len(indices), MOST_OBJECTS), np.int64)
        corners = np.full((len(indices), MOST_OBJECTS, 4), -1, np.float32)
        for row, index in enumerate(indices):
            objects = sorted(self.train.examples[index].objects or (), key=lambda one: -one.box.width * one.box.height)
            for slot, one in enumerate(objects[:MOST_OBJECTS]):
                box = one.box
                labels[row, slot] = self.heads.vocabulary.label_ids[one.label]
                corners[row, slot] = box.left, box.top, box.left + box.width, box.top + box.height
        return torch.as_tensor(labels, device=self.device), torch.as_tensor(corners, device=self.device)

    @torch.no_grad()
    def _assign(self, logits: Tensor, boxes: Tensor, labels: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """For each cell, the object that it answers for and the score that it should give, 0 for none."""
        centres, margin = self.heads.detector.centres, 0.5 / self.heads.config.encoder.grid
        truth = truth[:, :, None]
        touches = ((centres > truth[..., :2] - margin) & (centres < truth[..., 2:] + margin)).all(-1)
        iou = overlap(boxes[:, None], truth)[0] * touches  # (batch, objects, cells)
        alignment = logits.take_along_dim(labels[:, None], 2).mT.sigmoid().sqrt() * iou**4
        iou = iou * (alignment >= alignment.topk(CELLS_AN_OBJECT).values[..., -1:])
        owner = iou.max(1, keepdim=True).indices
        iou = iou * (owner == torch.arange(MOST_OBJECTS, device=self.device)[:, None])
        alignment = alignment * (iou > 0)
        quality = alignment / (alignment.amax(2, keepdim=True) + 1e-30) * iou.amax(2, keepdim=True)
        return owner[:, 0], quality.sum(1)
