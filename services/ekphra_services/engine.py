"""Takes an item through stages, each hosted here or by another process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ekphra.errors import ErrorCode, ImageError, ModelError
from ekphra.escalation import Escalation
from ekphra.items import Item, Request, Scene, Ticket
from ekphra.layouts import Describer
from ekphra.model import Model
from ekphra.results import Hit, Object, Result
from ekphra.runtimes import default_threads, select_runtime
from ekphra.stages import STAGES, Stage
from ekphra_services.admission import Admission
from ekphra_services.batcher import Batcher, Priority
from ekphra_services.escalator import Escalator
from ekphra_services.sources import FETCH_THREADS, Sources
from ekphra_services.telemetry import REQUEST_SECONDS, count, tracer
from ekphra_services.wire import Reference

if TYPE_CHECKING:
    from ekphra_services.store.store import Store

STAGE_NAMES = tuple(stage.name for stage in STAGES)
QUEUE_PER_SLOT = 16  # about a second of work on a CPU
MAX_CRASHES = 3  # of the process that works on an item, before the item is given up

Remote = Callable[[Request | Scene, Priority], Awaitable[Scene | Result]]

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        model: Model,
        hosted: Sequence[str],
        remotes: Mapping[str, Remote],
        sources: Sources,
        device: str = "auto",
        threads: int | None = None,
        max_queue: int | None = None,
        layout_model: str = "layout",
        escalation: Escalation | None = None,
        store: "Store | None" = None,
    ) -> None:
        runtime = select_runtime(device)
        threads = threads or default_threads(runtime)
        self.model, self.sources, self.store = model, sources, store
        self.escalator = escalation and Escalator(escalation)
        self.stages: dict[str, Stage[Any, Any]] = {
            one.name: one(model, runtime) for one in STAGES if one.name in hosted
        }
        self.admission, self._max_queue, self._remotes = Admission(0), max_queue, remotes
        self.resize(threads * runtime.batch_size)
        self._describer = cache(lambda: self._fetchers.submit(Describer, layout_model, device=runtime))
        self._batcher = Batcher(threads, runtime.batch_size)
        self._fetchers = ThreadPoolExecutor(FETCH_THREADS, "fetch")

    def resize(self, slots: int) -> None:
        """Say how many items are worked on at once, which sets how many may wait."""
        self.slots = slots
        self.admission.limit = self._max_queue or max(64, QUEUE_PER_SLOT * slots)

    async def fetch(self, item: Item | Reference) -> Item:
        if not isinstance(item, Reference):
            return item
        return await asyncio.wrap_future(self._fetchers.submit(self.sources.resolve, item))

    async def run(self, item: Item, names: Sequence[str], priority: Priority) -> Item:
        """Neighbouring hosted stages run back to back on one thread."""
        for hosted, group in groupby(names, self.stages.__contains__):
            for part in [list(group)] if hosted else [[name] for name in group]:
                if isinstance(item, Result):
                    return item
                with tracer.start_as_current_span("+".join(part)):
                    if hosted:
                        stages = [self.stages[name] for name in part]
                        item = await asyncio.wrap_future(self._batcher.submit(item, stages, priority))
                    elif part[0] in self._remotes:
                        item = await self._remotes[part[0]](item, priority)
                    else:
                        item = item.fail(
                            ErrorCode.UNAVAILABLE, f"this server has no {part[0]}: see --stages and --remote"
                        )
        return item

    async def caption(self, item: Request | Reference | Result, transport: str, priority: Priority) -> Result:
        """The whole pipeline, for a call that already has its place."""
        with REQUEST_SECONDS.labels(transport).time():
            result = await self.run(request := await self.fetch(item), STAGE_NAMES, priority)
            assert isinstance(result, Result)
            if self.escalator and self.escalator.escalation.wants(result) and isinstance(request, Request):
                result = await self.escalator.revise(result, request, patient=priority != Priority.CALL)
        return count(transport, result)

    async def describer(self) -> Describer:
        """The layout model is loaded when it is first wanted."""
        try:
            return await asyncio.shield(asyncio.wrap_future(self._describer()))
        except ModelError as error:
            self._describer.cache_clear()
            raise ImageError(ErrorCode.UNAVAILABLE, str(error)) from error

    async def describe(self, objects: Sequence[Object], ticket: Ticket, transport: str) -> Result:
        describer = await self.describer()
        scene = describer.scene(objects, ticket)
        result = await asyncio.wrap_future(self._batcher.submit(scene, [describer.stage], Priority.CALL))
        assert isinstance(result, Result)
        return count(transport, result)

    async def search(self, text: str, count: int) -> list[Hit]:
        if not self.store:
            raise ImageError(ErrorCode.INVALID_REQUEST, "this server was started without --store")
        with self.admission.hold(0), REQUEST_SECONDS.labels("search").time():
            try:
                return await asyncio.to_thread(self.store.search, text, count)
            except (ModelError, OSError, RuntimeError) as error:
                log.exception("A search failed")
                raise ImageError(ErrorCode.UNAVAILABLE, f"the store can't be read: {type(error).__name__}") from error

    def close(self) -> None:
        if self.escalator:
            self.escalator.close()
        self._fetchers.shutdown(wait=False, cancel_futures=True)
        self._batcher.close()
