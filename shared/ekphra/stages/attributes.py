"""The attribute stage: adds the words that people would most likely use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra.items import Scene
from ekphra.model import Model
from ekphra.results import DIGITS, Attribute
from ekphra.runtimes import Runtime, run_rows
from ekphra.stages.base import Stage


def top_attributes(scores: np.ndarray, model: Model) -> tuple[Attribute, ...]:
    assert model.config.attributes
    best = np.argsort(-scores)[: model.config.attributes.count].tolist()
    return tuple(Attribute(model.vocabulary.attributes[index], round(float(scores[index]), DIGITS)) for index in best)


class AttributeStage(Stage[Scene, Scene]):
    name = "attributes"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._graph = runtime.head(model, "attributes") if model.config.attributes else None

    def process(self, items: Sequence[Scene]) -> list[Scene]:
        if not self._graph:
            return list(items)
        rows = run_rows(self._graph, [item.features.tokens() for item in items], self.runtime)
        return [
            replace(item, attributes=top_attributes(scores, self.model))
            for item, (scores,) in zip(items, rows, strict=True)
        ]
