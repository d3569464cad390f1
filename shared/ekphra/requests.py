"""Turning what a caller passes into requests."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ekphra.images.paths import find_images, path_id
from ekphra.schema.items import Request, Source
from ekphra.schema.options import Decoding


def as_requests(images: Source | Iterable[Source | Request], decoding: Decoding) -> Iterator[Request]:
    """Folders are expanded. An image that has no path or id of its own is named by its position."""
    sources = _expand([images] if isinstance(images, Source) else images)
    return (as_request(image, str(index), decoding) for index, image in enumerate(sources))


def _expand(images: Iterable[Source | Request]) -> Iterator[Source | Request]:
    for image in images:
        yield from find_images(image) if isinstance(image, str | os.PathLike) else [image]


def as_request(image: Source | Request, fallback_id: str, decoding: Decoding) -> Request:
    if isinstance(image, Request):
        return replace(image, decoding=decoding) if image.decoding == Decoding() else image
    if not isinstance(image, Source):
        raise TypeError(f"an image is a path, bytes or a PIL image, not {type(image).__name__}")
    return Request(image, id=path_id(image) if isinstance(image, str | os.PathLike) else fallback_id, decoding=decoding)
