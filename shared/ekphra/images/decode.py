"""The one image reader: any supported file becomes the upright sRGB square that an encoder takes."""

import base64
import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Source

Pixels = NDArray[np.uint8]

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")
BLANK_RANGE = 8  # of 255: leaves room for sensor noise and compression ripple
WHITE = 243

TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is lower than ours, and can't be set per call
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class PixelBudget:
    """Bounds the pixels that all threads hold decoded at once."""

    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._queue = threading.Lock()  # held while waiting, so that small images can't starve a large one
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, pixels: int) -> Iterator[None]:
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify()


_budget = PixelBudget(MAX_PIXELS)


class Size(NamedTuple):
    side: int
    square: bool = True  # or else the image keeps its shape, within that square


def read_pixels(source: Source, side: int, square: bool = True) -> Pixels:
    return read_sizes(source, [Size(side, square)])[0]


def read_sizes(source: Source, sizes: Sequence[Size]) -> list[Pixels]:
    """The first frame as a (height, width, 3) array of each size, or an `ImageError`.

    It is decoded once. Only a JPEG, which is decoded at the first size's scale, is read again for a larger one.
    """
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source))
    try:
        if isinstance(source, Image.Image):
            _check_area(source)
            return _reduced(source, sizes, source.width * source.height)
        check_length(len(source))
        with Image.open(io.BytesIO(source), formats=FORMATS) as image:
            _check_area(image)
            whole = image.width * image.height
            image.draft(None, (sizes[0].side, sizes[0].side))
            drafted = image.width * image.height
            own = [size for size in sizes if drafted == whole or size.side <= max(image.size)]
            # However small its draft, a progressive JPEG's decoder holds all of it.
            read = dict(
                zip(own, _reduced(image, own, whole if image.info.get("progressive") else drafted), strict=True)
            )
        return [read[size] if size in read else read_pixels(source, *size) for size in sizes]
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(ErrorCode.TOO_LARGE, f"the image is over {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        message = "not a JPEG, PNG, WebP, GIF, TIFF, BMP, HEIC or AVIF image, or its header is damaged"
        raise ImageError(ErrorCode.UNSUPPORTED_FORMAT, message) from error
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on damaged data
        raise ImageError(ErrorCode.CORRUPT_IMAGE, f"the image is damaged: {str(error).strip()}") from error


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_length(size or 1)  # a pipe reports no size
            return file.read(size) if size else read_stream(file)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ImageError(ErrorCode.NOT_FOUND, "no such file") from error
    except OSError as error:
        raise ImageError(ErrorCode.UNREADABLE, f"the file can't be read: {error.strerror}") from error


def read_stream(stream: BinaryIO) -> bytes:
    """Read just enough of a stream to hold any allowed image, or to know that this one is too large."""
    return stream.read(MAX_BYTES + 1)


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


def is_blank(pixels: Pixels) -> bool:
    return all(np.ptp(pixels[..., channel]) <= BLANK_RANGE for channel in range(3))


def is_on_white(pixels: Pixels) -> bool:
    """As in a catalogue: nearly all of the edge is pure white, which snow and sky seldom are. A frame isn't enough."""
    white: np.ndarray = np.minimum.reduce([pixels[::2, ::2, channel] for channel in range(3)]) >= WHITE
    rows, columns = np.flatnonzero(~white.all(axis=1)), np.flatnonzero(~white.all(axis=0))
    if not len(rows) or np.mean([white[0], white[-1], white[:, 0], white[:, -1]]) < 0.8:
        return False
    return bool(white[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].mean() > 0.05)


def check_length(length: int) -> None:
    if length == 0:
        raise ImageError(ErrorCode.EMPTY, "the file is empty")
    if length > MAX_BYTES:
        raise ImageError(ErrorCode.TOO_LARGE, f"the file is over {MAX_BYTES // 2**20} MB")


def _check_area(image: Image.Image) -> None:
    if image.width * image.height == 0:
        raise ImageError(ErrorCode.EMPTY, "the image has no pixels")
    if image.width * image.height > MAX_PIXELS:
        message = f"the image is {image.width}x{image.height}, over {MAX_PIXELS // 10**6} megapixels"
        raise ImageError(ErrorCode.TOO_LARGE, message)


def _reduced(image: Image.Image, sizes: Sequence[Size], held: int) -> list[Pixels]:
    with _budget.hold(held):
        image.load()  # turns a TIFF upright and drops its tag, so the orientation is read afterwards
        turn = TO_UPRIGHT.get(_orientation(image))
        profile = image.info.get("icc_profile")
        image = _opaque(_eight_bit(image))
        to_srgb = _srgb_transform(profile, image.mode) if profile else None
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


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey to 8 bits. Instruments store 8 to 12 bits unscaled in 16, and floats often end at 1."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if values.max() < 2:
            values = (values * 255).round().clip(max=255)
    bits = max(int(values.max()).bit_length(), 8)
    if 12 < bits < 16:
        bits = 16
    grey = Image.fromarray((values.clip(min=0) // 2 ** (bits - 8)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "P" else image
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


@lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile changes nothing, or is unusable: viewers ignore such a profile too."""
    if mode not in ("RGB", "CMYK"):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
