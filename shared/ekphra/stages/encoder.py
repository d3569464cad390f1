"""The encoder stage: an image becomes features."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ekphra.images.content import Pixels
from ekphra.models.config import NO_ENCODER
from ekphra.models.model import Model
from ekphra.runtimes import Graph, Runtime, padded, run_rows
from ekphra.schema.errors import ImageError, ModelError
from ekphra.schema.features import Features, Floats
from ekphra.schema.items import Request
from ekphra.schema.results import Result
from ekphra.stages.base import Batch, NetworkStage
from ekphra.stages.reader import Decoded, read

In = TypeVar("In")


def encode(graph: Graph, rows: Sequence[Pixels | Floats], runtime: Runtime) -> list[Features]:
    return [Features.round(tokens) for (tokens,) in run_rows(graph, rows, runtime)]


def encode_each(
    graph: Graph, items: Sequence[In], pixels_of: Callable[[In], Pixels], runtime: Runtime
) -> list[Features | ImageError]:
    images: list[Pixels | ImageError] = []
    for item in items:
        try:
            images.append(pixels_of(item))
        except ImageError as error:
            images.append(error)
    features = iter(encode(graph, [one for one in images if not isinstance(one, ImageError)], runtime))
    return [one if isinstance(one, ImageError) else next(features) for one in images]


def translate(student: Graph, features: Sequence[Features], runtime: Runtime) -> list[Features]:
    return encode(student, [one.tokens() for one in features], runtime)


class EncoderStage(NetworkStage):
    name = "encoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        if model.config.needs_layout:
            raise ModelError(f"{model.id} reads layouts, not images: give it a --detector, or use describe")
        self._graph = None if model.config.encoder == NO_ENCODER else runtime.encoder(model.config.backbone)
        self._student = runtime.head(model, "student") if model.config.student else None

    def prepare(self, request: Request) -> Decoded | Result:
        return read(request, self.model.config, self.model.id)

    def process(self, batch: Batch) -> Batch:
        scenes = [one.scene for one in batch.items]
        if not self._graph:
            return Batch.of(scenes, self.runtime)
        features = Features.round(self._graph(padded([one.pixels for one in batch.items], self.runtime))[0])
        if self._student:
            features = Features.round(self._student(features.tokens())[0])
        return Batch(scenes, features.reduced(self.model.config.grid_from("detector")))
