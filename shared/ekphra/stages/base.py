"""The stage contract, and the one way that items are run through stages."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ekphra.models.config import BackEndConfig
from ekphra.models.model import Model
from ekphra.runtimes import Runtime, padded
from ekphra.schema.errors import ErrorCode
from ekphra.schema.features import NO_FEATURES, Features
from ekphra.schema.items import Item, Scene, Ticket, ticket_of
from ekphra.schema.results import Result
from ekphra.system.parallel import batches

Observer = Callable[[str, int], AbstractContextManager[Any]]  # of a step, by its name and its number of items

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    """Items that go through stages together. Their features stay on the device, padded to the runtime's batch size."""

    items: Sequence[Any]
    features: Features = NO_FEATURES

    @classmethod
    def of(cls, items: Sequence[Any], runtime: Runtime) -> "Batch":
        if not isinstance(items[0], Scene):
            return cls(items)
        columns = [item.features.values for item in items], [item.features.scales for item in items]
        return cls(items, Features(*(runtime.place(padded(rows, runtime)) for rows in columns)))

    def apart(self, runtime: Runtime) -> list[Any]:
        """Each item by itself, with its features on the host."""
        if not isinstance(self.items[0], Scene):
            return list(self.items)
        values, scales = runtime.fetch(self.features.values), runtime.fetch(self.features.scales)
        return [replace(item, features=Features(values[row], scales[row])) for row, item in enumerate(self.items)]


class Stage(ABC):
    """A thread-safe function from a batch to a batch, which knows nothing of transports."""

    name: ClassVar[str]
    runtime: Runtime

    def __call__(self, items: Sequence[Item]) -> list[Any]:
        return run_stages([self], items)

    @property
    def batch_size(self) -> int:
        return self.runtime.batch_size

    def wants(self, item: Item) -> bool:
        """Any other item passes through."""
        return not isinstance(item, Result)

    def prepare(self, item: Any) -> Any:
        """An item as `process` takes it, or else its result. Of stages that run together, only the first does it."""
        return item

    def refuse(self, item: Any) -> Result | None:
        """An error, for options that this stage can't apply."""
        return None

    def group(self, item: Any) -> Hashable:
        """Items that may share a batch have equal groups."""
        return None

    @abstractmethod
    def process(self, batch: Batch) -> Batch:
        """Row for row, for at most `batch_size` items of one group."""


class NetworkStage(Stage):
    """One of a model's own stages."""

    pooling: ClassVar[int] = 2  # how many of the encoder's cells, each way, make one of this stage's

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime

    def prepare(self, scene: Any) -> Any:
        config, features = self.model.config, scene.features
        if scene.model != self.model.id:
            message = f"features made for {scene.model} reached the {self.name} of {self.model.id}"
            return scene.fail(ErrorCode.MODEL_MISMATCH, message)
        grid = config.grid_from(self.name)
        finest = config.encoder.grid // self.pooling  # which a stored message may have, whatever is read
        if features.values.shape not in [(1 + side**2, config.encoder.width) for side in (grid, finest)]:
            return scene.fail(ErrorCode.INVALID_REQUEST, f"these features aren't from the stage before the {self.name}")
        unknown = {found.label for found in scene.objects} - self.model.vocabulary.label_ids.keys()
        if unknown and not isinstance(config.detector, BackEndConfig):
            return scene.fail(ErrorCode.INVALID_REQUEST, f"the model has no label {min(unknown)!r}")
        return replace(scene, features=features.reduced(grid))


def run_stages(
    stages: Sequence[Stage], items: Sequence[Item], observe: Observer = lambda name, count: nullcontext()
) -> list[Any]:
    """An outcome for each item, in order. One item's failure is no other's."""
    first, outcomes, groups = stages[0], list[Any](items), dict[Hashable, list[int]]()
    for index, item in enumerate(items):
        if first.wants(item):
            try:
                refusal = next(filter(None, (stage.refuse(item) for stage in stages)), None)
                outcomes[index] = item = refusal or first.prepare(item)
            except Exception as error:
                outcomes[index] = item = _failure(first, item, error)
            if first.wants(item):
                groups.setdefault(tuple(stage.group(item) for stage in stages), []).append(index)
    for rows in (rows for group in groups.values() for rows in batches(group, first.batch_size)):
        for index, outcome in zip(rows, _isolating(stages, [outcomes[row] for row in rows], observe), strict=True):
            outcomes[index] = outcome
    return outcomes


def _isolating(stages: Sequence[Stage], items: Sequence[Any], observe: Observer) -> list[Any]:
    stage = stages[0]
    try:
        batch = Batch.of(items, stage.runtime)
        for stage in stages:
            with observe(stage.name, len(items)):
                batch = stage.process(batch)
        return batch.apart(stage.runtime)
    except Exception as error:
        if len(items) > 1:
            return [outcome for item in items for outcome in _isolating(stages, [item], observe)]
        return [_failure(stage, items[0], error)]


def _failure(stage: Stage, item: Ticket | Result, error: Exception) -> Result:
    log.error("The %s failed on %r", stage.name, item.id, exc_info=error)
    ticket = ticket_of(item) if isinstance(item, Result) else item
    return ticket.fail(ErrorCode.INTERNAL, f"the {stage.name} failed: {type(error).__name__}")
