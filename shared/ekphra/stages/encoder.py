"""The encoder stage: an image becomes features."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from PIL import Image

from ekphra.config import NO_ENCODER, BackEndConfig, ModelConfig
from ekphra.errors import ImageError, ModelError
from ekphra.features import NO_FEATURES, Features, Floats
from ekphra.images import Pixels, is_blank, is_on_white, read_pixels, save_pixels
from ekphra.items import Request, Scene
from ekphra.model import Model
from ekphra.results import BLANK, Candidate, Result
from ekphra.runtimes import Graph, Runtime, run_rows
from ekphra.stages.base import Stage
from ekphra.wording import sentence

In = TypeVar("In")


def encode(graph: Graph | None, images: Sequence[Pixels | Floats], runtime: Runtime) -> list[Features]:
    if not graph:
        return [NO_FEATURES] * len(images)
    return [Features.round(tokens) for (tokens,) in run_rows(graph, images, runtime)]


def encode_each(
    graph: Graph, items: Sequence[In], read: Callable[[In], Pixels], runtime: Runtime
) -> list[Features | ImageError]:
    images: list[Pixels | ImageError] = []
    for item in items:
        try:
            images.append(read(item))
        except ImageError as error:
            images.append(error)
    features = iter(encode(graph, [one for one in images if not isinstance(one, ImageError)], runtime))
    return [one if isinstance(one, ImageError) else next(features) for one in images]


def translate(student: Graph, features: Sequence[Features], runtime: Runtime) -> list[Features]:
    return encode(student, [one.tokens() for one in features], runtime)


def picture(pixels: Pixels, config: ModelConfig) -> bytes:
    return save_pixels(pixels, "JPEG", quality=90) if isinstance(config.detector, BackEndConfig) else b""


class EncoderStage(Stage[Request, Scene]):
    name = "encoder"

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        if model.config.needs_layout:
            raise ModelError(f"{model.id} reads layouts, not images: give it a --detector, or use describe")
        self._graph = None if model.config.encoder == NO_ENCODER else runtime.encoder(model.config.backbone)
        self._student = runtime.head(model, "student") if model.config.student else None

    def process(self, items: Sequence[Request]) -> list[Scene | Result]:
        config, read = self.model.config, [self._read(item) for item in items]
        squares = [self._for_encoder(one) for one in read if not isinstance(one, Result)]
        encoded = encode(self._graph, squares, self.runtime)
        features = iter(translate(self._student, encoded, self.runtime) if self._student else encoded)
        return [
            one
            if isinstance(one, Result)
            else Scene(
                self.model.id, next(features), picture=picture(one, config), on_white=is_on_white(one), **item.ticket()
            )
            for item, one in zip(items, read, strict=True)
        ]

    def _for_encoder(self, pixels: Pixels) -> Pixels:
        side = self.model.config.backbone.side
        return pixels if len(pixels) == side else read_pixels(Image.fromarray(pixels), side)

    def _read(self, item: Request) -> Pixels | Result:
        try:
            pixels = read_pixels(item.image, self.model.config.side)
        except ImageError as error:
            return item.fail(error.code, error.message)
        if is_blank(pixels):
            return item.answer(self.model.id, [Candidate(sentence("a blank image", item.decoding), 1.0)], BLANK)
        return pixels
