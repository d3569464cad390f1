"""The encoder stage: an image becomes features."""

from collections.abc import Sequence

from ekphra.errors import ImageError
from ekphra.features import Features
from ekphra.images import Pixels, is_blank, read_pixels
from ekphra.items import Request, Scene
from ekphra.model import Model
from ekphra.results import BLANK, Candidate, Result
from ekphra.runtimes import Graph, Runtime
from ekphra.stages.base import Stage, run_rows


def encode(graph: Graph, images: Sequence[Pixels], runtime: Runtime) -> list[Features]:
    return [Features.round(tokens) for (tokens,) in run_rows(graph, images, runtime)]


class EncoderStage(Stage[Request, Scene]):
    name = "encoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._graph = runtime.encoder(model.config.encoder)

    def process(self, items: Sequence[Request]) -> list[Scene | Result]:
        read = [self._read(item) for item in items]
        features = iter(encode(self._graph, [one for one in read if not isinstance(one, Result)], self.runtime))
        return [
            one if isinstance(one, Result) else Scene(self.model.id, next(features), **item.ticket())
            for item, one in zip(items, read, strict=True)
        ]

    def _read(self, item: Request) -> Pixels | Result:
        try:
            pixels = read_pixels(item.image, self.model.config.encoder.side)
        except ImageError as error:
            return item.fail(error.code, error.message)
        return item.answer(self.model.id, [Candidate("A blank image.", 1.0)], BLANK) if is_blank(pixels) else pixels
