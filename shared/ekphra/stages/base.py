"""What all stages share: fixed-size runs, and an outcome for every item."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from ekphra.config import BackEndConfig
from ekphra.errors import ErrorCode
from ekphra.items import Request, Scene
from ekphra.model import Model
from ekphra.results import Result
from ekphra.runtimes import Runtime

In = TypeVar("In", Request, Scene)
Out = TypeVar("Out", bound=Scene | Result)

log = logging.getLogger(__name__)


class Stage(ABC, Generic[In, Out]):
    """A thread-safe function from a batch to a batch. An item that is already a result passes through."""

    name: ClassVar[str]
    pooling: ClassVar[int] = 2  # how many of the encoder's cells, each way, make one of this stage's

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime

    def __call__(self, batch: Sequence[In | Result]) -> list[Out | Result]:
        outcomes: dict[int, Out | Result] = {}
        groups: dict[object, dict[int, In]] = {}
        for index, item in enumerate(batch):
            if isinstance(item, Result):
                outcomes[index] = item
            elif isinstance(item, Scene) and (refusal := self.refuse(item)):
                outcomes[index] = refusal
            else:
                groups.setdefault(self.group(item), {})[index] = item
        for group in groups.values():
            indices = list(group)
            for start in range(0, len(indices), self.runtime.batch_size):
                run = indices[start : start + self.runtime.batch_size]
                outcomes.update(zip(run, self._isolating([group[index] for index in run]), strict=True))
        return [outcomes[index] for index in range(len(batch))]

    @abstractmethod
    def process(self, items: Sequence[In]) -> Sequence[Out | Result]:
        """Handle at most `runtime.batch_size` items of one group."""

    def group(self, item: In) -> object:
        """Items that may share a run have equal groups."""
        return None

    def refuse(self, scene: Scene) -> Result | None:
        if scene.model != self.model.id:
            message = f"features made for {scene.model} reached the {self.name} of {self.model.id}"
            return scene.fail(ErrorCode.MODEL_MISMATCH, message)
        encoder = self.model.config.encoder
        if scene.features.values.shape != (1 + (encoder.grid // self.pooling) ** 2, encoder.width):
            return scene.fail(ErrorCode.INVALID_REQUEST, f"these features aren't from the stage before the {self.name}")
        unknown = {found.label for found in scene.objects} - self.model.vocabulary.label_ids.keys()
        if unknown and not isinstance(self.model.config.detector, BackEndConfig):
            return scene.fail(ErrorCode.INVALID_REQUEST, f"the model has no label {min(unknown)!r}")
        return None

    def _isolating(self, items: Sequence[In]) -> Sequence[Out | Result]:
        try:
            return self.process(items)
        except Exception as error:
            if len(items) > 1:
                return [outcome for item in items for outcome in self._isolating([item])]
            log.exception("The %s failed on %r", self.name, items[0].id)
            return [items[0].fail(ErrorCode.INTERNAL, f"the {self.name} failed: {type(error).__name__}")]
