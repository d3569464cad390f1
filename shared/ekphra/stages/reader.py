"""The step before the encoder: an image is decoded, for all that need its pixels."""

from dataclasses import dataclass, replace

from PIL import Image

from ekphra.images.content import Pixels, is_blank, is_on_white
from ekphra.images.decode import read_pixels, read_sizes, save_pixels
from ekphra.images.formats.opened import Size
from ekphra.language.wording import sentence
from ekphra.models.config import BackEndConfig, ModelConfig
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request, Scene, Ticket
from ekphra.schema.results import BLANK, Candidate, Result


@dataclass(frozen=True)
class Decoded(Ticket):
    scene: Scene  # so far with no features
    pixels: Pixels  # as the encoder takes them


def read(request: Request, config: ModelConfig, model_id: str) -> Decoded | Result:
    """It needs no network, and Pillow works outside the interpreter's lock, so threads read side by side."""
    if not request.previews and (name := request.decoding.for_larger_model):
        return request.fail(ErrorCode.INVALID_REQUEST, f"{name} needs a larger model")
    try:
        pixels, *small = read_sizes(request.image, [Size(config.side), *_preview_sizes(request)])
    except ImageError as error:
        return request.fail(error.code, error.message)
    request = _with_previews(request, small)
    if is_blank(pixels):
        return _blank(request, model_id)
    scene = Scene(model_id, picture=picture(pixels, config), on_white=is_on_white(pixels), **request.ticket())
    if config.side != config.backbone.side:
        pixels = read_pixels(Image.fromarray(pixels), config.backbone.side)
    return Decoded(scene, pixels, **request.ticket())


def read_previews(request: Request, model_id: str) -> Result:
    """A result with no caption yet, for a larger model that needs only the picture."""
    try:
        small = read_sizes(request.image, _preview_sizes(request))
    except ImageError as error:
        return request.fail(error.code, error.message)
    request = _with_previews(request, small)
    return _blank(request, model_id) if is_blank(small[0]) else request.answer(model_id, [Candidate("", 0.0)])


def picture(pixels: Pixels, config: ModelConfig) -> bytes:
    """What a detector that reads pixels is sent."""
    return save_pixels(pixels, "JPEG", quality=90) if isinstance(config.detector, BackEndConfig) else b""


def _blank(request: Request, model_id: str) -> Result:
    return request.answer(model_id, [Candidate(sentence("a blank image", request.decoding), 1.0)], BLANK)


def _preview_sizes(request: Request) -> list[Size]:
    return [Size(side, square=False) for side in request.previews]


def _with_previews(request: Request, pictures: list[Pixels]) -> Request:
    return replace(request, previews=dict(zip(request.previews, map(_preview, pictures), strict=True)))


def _preview(pixels: Pixels) -> bytes:
    return save_pixels(pixels, "JPEG", quality=85 if max(pixels.shape) > 256 else 70)
