"""The encoder stage: an image becomes features."""

from collections.abc import Sequence

from PIL import Image

from ekphra.config import NO_ENCODER, BackEndConfig, ModelConfig
from ekphra.errors import ImageError, ModelError
from ekphra.features import NO_FEATURES, Features
from ekphra.images import Pixels, is_blank, is_on_white, read_pixels, save_pixels
from ekphra.items import Request, Scene
from ekphra.model import Model
from ekphra.results import BLANK, Candidate, Result
from ekphra.runtimes import Graph, Runtime, run_rows
from ekphra.stages.base import Stage
from ekphra.wording import sentence


def encode(graph: Graph | None, images: Sequence[Pixels], runtime: Runtime) -> list[Features]:
    if not graph:
        return [NO_FEATURES] * len(images)
    return [Features.round(tokens) for (tokens,) in run_rows(graph, images, runtime)]


def picture(pixels: Pixels, config: ModelConfig) -> bytes:
    return save_pixels(pixels, "JPEG", quality=90) if isinstance(config.detector, BackEndConfig) else b""


class EncoderStage(Stage[Request, Scene]):
    name = "encoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        if model.config.needs_layout:
            raise ModelError(f"{model.id} reads layouts, not images: give it a --detector, or use describe")
        self._graph = None if model.config.encoder == NO_ENCODER else runtime.encoder(model.config.encoder)

    def process(self, items: Sequence[Request]) -> list[Scene | Result]:
        config, read = self.model.config, [self._read(item) for item in items]
        squares = [self._for_encoder(one) for one in read if not isinstance(one, Result)]
        features = iter(encode(self._graph, squares, self.runtime))
        return [
            one
            if isinstance(one, Result)
            else Scene(
                self.model.id, next(features), picture=picture(one, config), on_white=is_on_white(one), **item.ticket()
            )
            for item, one in zip(items, read, strict=True)
        ]

    def _for_encoder(self, pixels: Pixels) -> Pixels:
        side = self.model.config.encoder.side
        return pixels if len(pixels) == side else read_pixels(Image.fromarray(pixels), side)

    def _read(self, item: Request) -> Pixels | Result:
        try:
            pixels = read_pixels(item.image, self.model.config.side)
        except ImageError as error:
            return item.fail(error.code, error.message)
        if is_blank(pixels):
            return item.answer(self.model.id, [Candidate(sentence("a blank image", item.decoding), 1.0)], BLANK)
        return pixels
