"""All four stages in one process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from ekphra.images.decode import read_pixels
from ekphra.models.model import Model
from ekphra.requests import as_request, as_requests
from ekphra.runtimes import default_threads, select_runtime
from ekphra.schema.errors import ImageError
from ekphra.schema.items import Item, Request, Source
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.stages import STAGES, run_stages
from ekphra.stages.larger_model import LargerModelStage
from ekphra.system.parallel import complete, map_batches
from ekphra.vlm.escalation import Escalation


class Captioner:
    """Loads a model once. It is safe to share between threads."""

    def __init__(
        self,
        model: str | Path | Model = "default",
        *,
        detector: str | None = None,
        device: str = "auto",
        threads: int | None = None,
        escalate: str | None = None,
        escalate_below: float | None = None,
        decoder: str | None = None,
    ) -> None:
        """`escalate` names a vision-language model for the doubtful images, and `decoder` one for all."""
        if threads is not None and threads < 1:
            raise ValueError("threads must be at least 1")
        self.model = model if isinstance(model, Model) else Model.load(model, detector)
        self.escalation = Escalation.chosen(escalate, escalate_below, decoder, device)
        self.runtime = select_runtime(device)
        self._larger = self.escalation and LargerModelStage(self.escalation, self.runtime)
        self._slow_threads = self._larger.threads if self._larger else 1
        self.stages = [stage(self.model, self.runtime) for stage in STAGES]
        self.threads = threads or default_threads(self.runtime)

    def caption(self, image: Source | Request, **decoding: Any) -> Result:
        """Caption one image, or raise `ImageError`. The keywords are the fields of `Decoding`."""
        (outcome,) = self._begin([as_request(image, "", Decoding(**decoding))])
        return (outcome() if callable(outcome) else outcome).checked()

    def caption_many(self, images: Source | Iterable[Source | Request], **decoding: Any) -> Iterator[Result]:
        """Lazily caption images and folders, in order, on all cores. A bad image gives a result with an `error`."""
        return self.run_many(map(self._detach, as_requests(images, Decoding(**decoding))))

    def run_many(self, items: Iterable[Request | Result], in_order: bool = True) -> Iterator[Result]:
        """Unless `in_order`, results overtake those that wait for a larger model."""
        begun = map_batches(self._begin, items, self.runtime.batch_size, self.threads)
        return complete(begun, self._slow_threads, in_order)

    def run(self, batch: Sequence[Item]) -> list[Result]:
        """The model's own stages."""
        return run_stages(self.stages, batch)

    def _begin(self, batch: Sequence[Request | Result]) -> Sequence[Result | Callable[[], Result]]:
        """Each item's result, or the call to the larger model that will give it."""
        if not (larger := self._larger):
            return self.run(batch)

        def ask(first: Result) -> Result:
            return larger.settle(first, larger([first])[0])

        results = self.run(list(map(larger.with_preview, batch)))
        return [partial(ask, result) if larger.wants(result) else result for result in results]

    def _detach(self, request: Request) -> Request | Result:
        """Copy what the caller may close or reuse for the next frame while this one waits."""
        if isinstance(request.image, bytearray | memoryview):
            return replace(request, image=bytes(request.image))
        if not isinstance(request.image, Image.Image):
            return request
        try:
            if self.escalation:
                read_pixels(request.image, 1)  # so that a bad image fails alone
                return replace(request, image=request.image.copy())
            return replace(request, image=Image.fromarray(read_pixels(request.image, self.model.config.side)))
        except ImageError as error:
            return request.fail(error.code, error.message)
