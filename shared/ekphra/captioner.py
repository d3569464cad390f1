"""All four stages in one process."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from ekphra.images.decode import read_pixels
from ekphra.models.model import Model
from ekphra.requests import AnyImage, as_request, as_requests
from ekphra.runtimes import default_threads, select_runtime
from ekphra.schema.errors import ImageError
from ekphra.schema.items import Item, Request
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.stages import STAGES, NetworkStage, run_stages
from ekphra.stages.larger_model import LargerModelStage, PictureStage
from ekphra.system.parallel import map_batches
from ekphra.vlm.escalation import Escalation, check_options, own_model
from ekphra.vlm.pool import complete


class Captioner:
    """Loads a model once. It is safe to share between threads, and pickles as its options."""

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
        concurrency: int | None = None,
        endpoint_wait: float | None = None,
        evidence: bool = False,
    ) -> None:
        """`escalate` names a vision-language model for the doubtful images, and `decoder` one for all."""
        if threads is not None and threads < 1:
            raise ValueError("threads must be at least 1")
        self._options = {name: value for name, value in locals().items() if name != "self"}
        self.model = model if isinstance(model, Model) else Model.load(own_model(model), detector)
        self.escalation = Escalation.chosen(
            model, escalate, escalate_below, decoder, device, concurrency, endpoint_wait, evidence
        )
        self.runtime = select_runtime(device)
        self.threads = threads or default_threads(self.runtime)
        self._stages: list[NetworkStage] = []
        self._loading = threading.Lock()
        if self.escalation:
            self.escalation.load()
        if not (self.escalation and self.escalation.always) or evidence:
            self._load_stages()

    def __reduce__(self) -> tuple[Any, ...]:
        """The fingerprint goes along: a worker refuses other weights, and a cache of results sees a new model."""
        name = self._options["model"]
        if not isinstance(name, Model) and own_model(name) == name:
            name = f"{self.model.source}@{self.model.fingerprint}"
        return _restored, (self._options | {"model": name},)

    @property
    def stages(self) -> list[NetworkStage]:
        """Under a larger model as the decoder, they are loaded only if a prompt needs their evidence."""
        return self._stages or self._load_stages()

    def caption(self, image: AnyImage, **decoding: Any) -> Result:
        """Caption one image, or raise `ImageError`. The keywords are the fields of `Decoding`."""
        (result,) = self._begin([as_request(image, "", self.checked(Decoding(**decoding)))])
        if self.escalation and self.escalation.wants(result):
            larger = LargerModelStage(self.escalation, self.runtime)
            result = larger.settle(result, larger([result])[0])
        return result.checked()

    def caption_many(self, images: AnyImage | Iterable[AnyImage], **decoding: Any) -> Iterator[Result]:
        """Lazily caption images and folders, in order, on all cores. A bad image gives a result with an `error`."""
        return self.run_many(map(self._detach, as_requests(images, self.checked(Decoding(**decoding)))))

    def checked(self, decoding: Decoding) -> Decoding:
        """These options, unless this captioner can't apply them: that raises `ValueError`."""
        check_options(decoding, self.escalation)
        return decoding

    def run_many(self, items: Iterable[Request | Result], in_order: bool = True) -> Iterator[Result]:
        """Unless `in_order`, results overtake those that wait for a larger model.

        It raises `ModelError` if that model would accept no image, or if it is the decoder and stays down.
        """
        begun = map_batches(self._begin, items, self.runtime.batch_size, self.threads, _held_bytes)
        if not self.escalation:
            return begun
        larger = LargerModelStage(self.escalation, self.runtime, self.escalation.wait)
        return complete(begun, larger.wants, larger.finish, larger.threads, larger.batch_size, in_order)

    def run(self, batch: Sequence[Item]) -> list[Result]:
        """The model's own stages."""
        return run_stages(self.stages, batch)

    def _begin(self, batch: Sequence[Item]) -> Sequence[Result]:
        """All but the larger model's part."""
        if not self.escalation:
            return self.run(batch)
        reader = PictureStage(self.escalation, self.model.id, self.runtime)
        items = reader(list(map(reader.with_preview, batch)))
        return items if all(isinstance(item, Result) for item in items) else self.run(items)

    def _load_stages(self) -> list[NetworkStage]:
        with self._loading:
            self._stages = self._stages or [stage(self.model, self.runtime) for stage in STAGES]
            return self._stages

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


def _held_bytes(item: Request | Result) -> int:
    return len(item.image) if isinstance(item, Request) and isinstance(item.image, bytes) else 0


def _restored(options: dict[str, Any]) -> Captioner:
    if isinstance(options["model"], Model):
        return Captioner(**options)
    return _shared(os.getpid(), **options)


@lru_cache(maxsize=2)
def _shared(process: int, **options: Any) -> Captioner:
    """A pool unpickles its function for every task. A fork can't use its parent's, whose threads it lacks."""
    return Captioner(**options)
