"""Turning what a caller passes into requests."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np

from ekphra.images.colour import from_array
from ekphra.images.limits import check_area, read_stream
from ekphra.images.paths import find_images, path_id
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request, Source
from ekphra.schema.options import Decoding

# The mapping is a Hugging Face cell, with `bytes` and `path`.
AnyImage = Source | Request | np.ndarray | IO[bytes] | Mapping[str, Any] | None

MOST_CHANNELS = 4


def as_requests(images: AnyImage | Iterable[AnyImage], decoding: Decoding) -> Iterator[Request]:
    """Folders are expanded. An image that has no path or id of its own is named by its position."""
    sources = _expand(images if _is_batch(images) else [images])
    return (as_request(image, str(index), decoding) for index, image in enumerate(sources))


def as_request(image: AnyImage, fallback_id: str, decoding: Decoding) -> Request:
    """A file object is read at once, as its owner may close it. What holds no image becomes that request's error."""
    if isinstance(image, Request):
        chosen = image.decoding if image.decoding.given() else decoding
        return replace(image, image=_as_source(image.image), decoding=chosen)
    source = _as_source(image)
    return Request(
        source, id=path_id(source) if isinstance(source, str | os.PathLike) else fallback_id, decoding=decoding
    )


def _is_batch(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim > 3 or images.dtype.kind in "OSU"
    return isinstance(images, Iterable) and not (isinstance(images, Source | Mapping) or hasattr(images, "read"))


def _expand(images: Any) -> Iterator[AnyImage]:
    for image in images:
        yield from find_images(image) if isinstance(image, str | os.PathLike) else [image]


def _as_source(image: Any) -> Source:
    if hasattr(image, "as_py"):  # Arrow's scalar
        image = image.as_py()
    if isinstance(image, Mapping) and image.keys() & {"bytes", "path"}:
        image = image.get("bytes") or image.get("path")
    if isinstance(image, Source):
        return image
    if image is None or (isinstance(image, float) and math.isnan(image)):  # as pandas has an empty cell
        return ImageError(ErrorCode.EMPTY, "there is no image")
    try:
        if isinstance(image, np.ndarray):
            return _from_array(image)
        if hasattr(image, "read") and not isinstance(image, io.TextIOBase):
            return _from_file(image)
    except ImageError as error:
        return error
    kinds = "a path, bytes, a binary file, a PIL image, a NumPy array or a Hugging Face cell"
    raise TypeError(f"an image is {kinds}, not {type(image).__name__}")


def _from_array(values: np.ndarray) -> Source:
    if values.ndim == 1 and values.dtype == np.uint8:  # a file's bytes
        return values.tobytes()
    if values.ndim == 3 and values.shape[0] <= MOST_CHANNELS < values.shape[2]:  # as torch has them
        values = values.transpose(1, 2, 0)
    if values.dtype.kind not in "buif" or not (
        values.ndim == 2 or (values.ndim == 3 and 0 < values.shape[2] <= MOST_CHANNELS)
    ):
        message = f"an array of {values.dtype} with the shape {values.shape} is no image"
        raise ImageError(ErrorCode.UNSUPPORTED_FORMAT, message)
    check_area(*values.shape[1::-1])
    return from_array(values.copy())  # Pillow may share its memory, which a camera's next frame would overwrite


def _from_file(file: Any) -> bytes:
    """From its start, as Pillow reads one."""
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        return read_stream(file)
    except (OSError, ValueError) as error:
        raise ImageError(ErrorCode.UNREADABLE, f"the file can't be read: {error}") from error
