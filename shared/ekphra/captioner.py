"""All four stages in one process."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from ekphra.errors import ImageError
from ekphra.images import Source, read_pixels
from ekphra.items import Request
from ekphra.model import Model
from ekphra.options import Decoding
from ekphra.parallel import map_batches
from ekphra.paths import find_images, path_id
from ekphra.results import Result
from ekphra.runtimes import select_runtime, usable_cores
from ekphra.stages import STAGES

MAX_GPU_FEEDERS = 16


class Captioner:
    """Loads a model once. It is safe to share between threads."""

    def __init__(self, model: str | Path | Model = "default", *, device: str = "auto", threads: int | None = None):
        if threads is not None and threads < 1:
            raise ValueError("threads must be at least 1")
        self.model = model if isinstance(model, Model) else Model.load(model)
        self.runtime = select_runtime(device)
        self.stages = [stage(self.model, self.runtime) for stage in STAGES]
        self.threads = threads or (
            usable_cores() if self.runtime.batch_size == 1 else min(usable_cores(), MAX_GPU_FEEDERS)
        )

    def caption(self, image: Source | Request, **decoding: Any) -> Result:
        """Caption one image, or raise `ImageError`. The keywords are the fields of `Decoding`."""
        (result,) = self.run([_request(image, "", Decoding(**decoding))])
        if result.error:
            raise ImageError(result.error.code, ": ".join(filter(None, [result.id, result.error.message])))
        return result

    def caption_many(self, images: Source | Iterable[Source | Request], **decoding: Any) -> Iterator[Result]:
        """Lazily caption images and folders, in order, on all cores. A bad image gives a result with an `error`."""
        options = Decoding(**decoding)
        sources = _expand([images] if isinstance(images, Source) else images)
        requests = (self._detach(_request(image, str(index), options)) for index, image in enumerate(sources))
        return map_batches(self.run, requests, self.runtime.batch_size, self.threads)

    def run(self, batch: Sequence[Request | Result]) -> list[Result]:
        items: list[Any] = list(batch)
        for stage in self.stages:
            items = stage(items)
        return items

    def _detach(self, request: Request) -> Request | Result:
        """Copy what the caller may close or reuse for the next frame while this one waits."""
        if isinstance(request.image, bytearray | memoryview):
            return replace(request, image=bytes(request.image))
        if not isinstance(request.image, Image.Image):
            return request
        try:
            return replace(request, image=Image.fromarray(read_pixels(request.image, self.model.config.encoder.side)))
        except ImageError as error:
            return request.fail(error.code, error.message)


def _expand(images: Iterable[Source | Request]) -> Iterator[Source | Request]:
    for image in images:
        yield from find_images(image) if isinstance(image, str | os.PathLike) else [image]


def _request(image: Source | Request, fallback_id: str, decoding: Decoding) -> Request:
    if isinstance(image, Request):
        return replace(image, decoding=decoding) if image.decoding == Decoding() else image
    if not isinstance(image, Source):
        raise TypeError(f"an image is a path, bytes or a PIL image, not {type(image).__name__}")
    return Request(image, id=path_id(image) if isinstance(image, str | os.PathLike) else fallback_id, decoding=decoding)
