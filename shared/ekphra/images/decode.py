"""The one image reader: any supported file becomes the upright sRGB square that an encoder takes."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ekphra.images.colour import opaque, srgb_transform, without_deep_grey
from ekphra.images.content import Pixels, is_blank
from ekphra.images.formats import open_image, repaired
from ekphra.images.formats.opened import Opened, Size
from ekphra.images.hdr import tone_mapped
from ekphra.images.limits import MAX_PIXELS, PixelBudget, check_area, check_length, read_file
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Source

TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_budget = PixelBudget(MAX_PIXELS)


def read_pixels(source: Source, side: int, square: bool = True) -> Pixels:
    return read_sizes(source, [Size(side, square)])[0]


def read_sizes(source: Source, sizes: Sequence[Size]) -> list[Pixels]:
    """The picture as a (height, width, 3) array of each size, or an `ImageError`.

    It is decoded once. Only where a draft or a preview serves the first size is it read again for a larger one.
    """
    if isinstance(source, ImageError):
        raise source
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source))
    try:
        if isinstance(source, Image.Image):
            check_area(*source.size)
            return _reduced(Opened(source.size, lambda: source), sizes)
        check_length(len(source))
        try:
            return _decoded(data := bytes(source), sizes)
        except (OSError, SyntaxError, ValueError) as error:
            if isinstance(error, ImageError) or not (sound := repaired(data, _budget)):
                raise
            return _decoded(sound, sizes)
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(ErrorCode.TOO_LARGE, f"the image is over {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        message = "not a JPEG, PNG, WebP, GIF, TIFF, BMP, HEIC, AVIF, JPEG XL or raw image, or its header is damaged"
        raise ImageError(ErrorCode.UNSUPPORTED_FORMAT, message) from error
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on damaged data
        raise ImageError(ErrorCode.CORRUPT_IMAGE, f"the image is damaged: {str(error).strip()}") from error


def square_png(source: Source, side: int) -> bytes:
    """A small file that gives the very pixels that `source` does."""
    return save_pixels(read_pixels(source, side), "PNG", compress_level=1)


def small_jpeg(source: Source, side: int, quality: int) -> bytes:
    return save_pixels(read_pixels(source, side, square=False), "JPEG", quality=quality)


def jpeg_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def save_pixels(pixels: Pixels, form: str, **options: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form, **options)
    return file.getvalue()


def _decoded(data: bytes, sizes: Sequence[Size]) -> list[Pixels]:
    opened = open_image(data, sizes[0])
    own = [size for size in sizes if not opened.reduced or size == sizes[0] or size.side <= max(opened.size)]
    read = dict(zip(own, _reduced(opened, own), strict=True))
    return [read[size] if size in read else _decoded(data, [size])[0] for size in sizes]


def _reduced(opened: Opened, sizes: Sequence[Size]) -> list[Pixels]:
    with _budget.hold(opened.held or opened.size[0] * opened.size[1]):
        image = opened.decode()
        image.load()  # turns a TIFF upright and drops its tag, so the orientation is read afterwards
        turn = TO_UPRIGHT.get(opened.orientation or _orientation(image))
        profile, image = None if opened.hdr else image.info.get("icc_profile"), without_deep_grey(image)
        transparent = image if image.has_transparency_data else None
        read = _rendered(opaque(image, "white"), profile, turn, sizes)
        if transparent and is_blank(read[0]):  # it may be a white logo
            on_black = _rendered(opaque(transparent, "black"), profile, turn, sizes)
            read = read if is_blank(on_black[0]) else on_black
    return [tone_mapped(one, opened.hdr) for one in read] if opened.hdr else read


def _rendered(
    image: Image.Image, profile: bytes | None, turn: Image.Transpose | None, sizes: Sequence[Size]
) -> list[Pixels]:
    to_srgb = srgb_transform(profile, image.mode) if profile else None
    if not to_srgb and image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
    resized = [_resized(image, *size) for size in sizes]
    return [np.asarray(to_srgb.apply(one) if to_srgb else one.convert("RGB")) for one in resized]


def _resized(image: Image.Image, side: int, square: bool) -> Image.Image:
    scale = min(side / max(image.size), 1)
    width, height = (side if square else max(round(scale * length), 1) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata doesn't spoil the picture
        return 1
