"""The detector stage: adds the layout, and drops the detail that only it needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra.items import Scene
from ekphra.model import Model
from ekphra.results import DIGITS, Box, Object
from ekphra.runtimes import Runtime
from ekphra.stages.base import Stage, run_rows

SAME_OBJECT = 0.5  # the overlap (IoU) from which two proposals with one label are merged


class DetectorStage(Stage[Scene, Scene]):
    name = "detector"
    pooling = 1

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._graph = runtime.head(model, "detector")

    def process(self, items: Sequence[Scene]) -> list[Scene]:
        proposals = run_rows(self._graph, [item.features.tokens() for item in items], self.runtime)
        return [
            replace(item, features=item.features.coarse(), objects=self._merge(*row))
            for item, row in zip(items, proposals, strict=True)
        ]

    def _merge(self, scores: np.ndarray, labels: np.ndarray, boxes: np.ndarray) -> tuple[Object, ...]:
        """Best first, each proposal absorbs those of the same object, and takes their weighted mean box."""
        wanted = (scores >= self.model.config.detector.threshold) & (boxes[:, 2:] - boxes[:, :2] > 0.001).all(axis=1)
        order = np.flatnonzero(wanted)[np.argsort(-scores[wanted], kind="stable")]
        scores, labels, boxes = scores[order], labels[order], boxes[order].astype(np.float64)
        same = (labels[:, None] == labels) & (_overlaps(boxes) >= SAME_OBJECT)
        free = np.ones(len(order), bool)
        objects = []
        while free.any():
            best = free.argmax()
            votes = scores * (same[best] & free)
            free &= ~same[best]
            left, top, right, bottom = ((votes[:, None] * boxes).sum(axis=0) / votes.sum()).round(DIGITS).tolist()
            box = Box(left, top, round(right - left, DIGITS), round(bottom - top, DIGITS))
            objects.append(Object(self.model.vocabulary.labels[labels[best]], round(float(scores[best]), DIGITS), box))
        return tuple(objects)


def _overlaps(boxes: np.ndarray) -> np.ndarray:
    left, top, right, bottom = boxes.T
    across = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    down = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    shared, areas = np.maximum(across, 0) * np.maximum(down, 0), (right - left) * (bottom - top)
    return shared / (np.add.outer(areas, areas) - shared)
