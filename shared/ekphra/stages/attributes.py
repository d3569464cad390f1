"""The attribute stage: adds the words that people would most likely use."""

from dataclasses import replace

import numpy as np

from ekphra.models.model import Model
from ekphra.runtimes import Runtime, fetch_rows
from ekphra.schema.results import DIGITS, Attribute
from ekphra.stages.base import Batch, NetworkStage


def top_attributes(scores: np.ndarray, model: Model) -> tuple[Attribute, ...]:
    assert model.config.attributes
    some = np.argpartition(-scores, min(model.config.attributes.count, len(scores)) - 1)[
        : model.config.attributes.count
    ]
    best = some[np.argsort(-scores[some])].tolist()
    return tuple(Attribute(model.vocabulary.attributes[index], round(float(scores[index]), DIGITS)) for index in best)


class AttributeStage(NetworkStage):
    name = "attributes"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._graph = runtime.head(model, "attributes") if model.config.attributes else None

    def process(self, batch: Batch) -> Batch:
        scenes = batch.items
        if self._graph:
            rows = zip(scenes, fetch_rows(self._graph(batch.features.tokens()), len(scenes), self.runtime), strict=True)
            scenes = [replace(scene, attributes=top_attributes(scores, self.model)) for scene, (scores,) in rows]
        return Batch(scenes, batch.features.reduced(self.model.config.grid_from("decoder")))
