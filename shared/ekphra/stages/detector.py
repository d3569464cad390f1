"""The detector stage: adds the layout, and drops the detail that only it needs."""

from dataclasses import replace

import numpy as np

from ekphra.models.config import BackEndConfig, DetectorConfig
from ekphra.models.model import Model
from ekphra.runtimes import Runtime, fetch_rows
from ekphra.schema.results import DIGITS, Box, Object
from ekphra.stages.base import Batch, NetworkStage
from ekphra.system.extras import require_extra


class DetectorStage(NetworkStage):
    name = "detector"
    pooling = 1

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        config = model.config.detector
        self._graph = runtime.head(model, "detector") if isinstance(config, DetectorConfig) else None
        self._back_end = None
        if isinstance(config, BackEndConfig):
            if config.kind == "yolo":
                require_extra("yolo", "YOLO, which is under the AGPL,")
            require_extra("gpu", "Another project's detector, which runs on torch,")

            from ekphra.networks.back_ends import BackEnd

            self._back_end = BackEnd(config, runtime.device)

    def process(self, batch: Batch) -> Batch:
        found = zip(batch.items, self._detect(batch), strict=True)
        scenes = [replace(scene, objects=objects, picture=b"") for scene, objects in found]
        return Batch(scenes, batch.features.reduced(self.model.config.grid_from("attributes")))

    def _detect(self, batch: Batch) -> list[tuple[Object, ...]]:
        if self._back_end:
            return [self._back_end(scene.picture) for scene in batch.items]
        if not self._graph:
            return [scene.objects for scene in batch.items]
        proposals = fetch_rows(self._graph(batch.features.tokens()), len(batch.items), self.runtime)
        return [self._merge(*row) for row in proposals]

    def _merge(self, scores: np.ndarray, labels: np.ndarray, boxes: np.ndarray) -> tuple[Object, ...]:
        """Best first, each proposal absorbs those of the same object, and takes their weighted mean box."""
        config = self.model.config.detector
        assert isinstance(config, DetectorConfig)
        wanted = (scores >= config.threshold) & (boxes[:, 2:] - boxes[:, :2] > 0.001).all(axis=1)
        order = np.flatnonzero(wanted)[np.argsort(-scores[wanted], kind="stable")]
        scores, labels, boxes = scores[order], labels[order], boxes[order].astype(np.float64)
        same = (labels[:, None] == labels) & (_overlaps(boxes) >= config.same_object)
        free = np.ones(len(order), bool)
        objects = []
        while free.any():
            best = free.argmax()
            votes = scores * (same[best] & free)
            free &= ~same[best]
            box = Box.from_corners(((votes[:, None] * boxes).sum(axis=0) / votes.sum()).round(DIGITS).tolist())
            objects.append(Object(self.model.vocabulary.labels[labels[best]], round(float(scores[best]), DIGITS), box))
        return tuple(objects)


def _overlaps(boxes: np.ndarray) -> np.ndarray:
    left, top, right, bottom = boxes.T
    across = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    down = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    shared, areas = np.maximum(across, 0) * np.maximum(down, 0), (right - left) * (bottom - top)
    return shared / (np.add.outer(areas, areas) - shared)
