"""Takes an item through stages, each hosted here or by another process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from ekphra.describer import Describer
from ekphra.models.model import Model
from ekphra.runtimes import default_threads, select_runtime
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.schema.items import Item, Request, Scene, Ticket, ticket_of
from ekphra.schema.results import Hit, Object, Result
from ekphra.stages import STAGES, Stage
from ekphra.stages.larger_model import LargerModelStage
from ekphra.vlm.escalation import Escalation
from ekphra_services.engine.admission import Admission
from ekphra_services.engine.batcher import Batcher, Priority
from ekphra_services.inputs.sources import FETCH_THREADS, Sources
from ekphra_services.telemetry import QUEUE_ITEMS, REQUEST_SECONDS, count, tracer
from ekphra_services.wire import Reference

if TYPE_CHECKING:
    from ekphra_services.store.store import Store

STAGE_NAMES = tuple(stage.name for stage in STAGES)
LARGER_MODEL = LargerModelStage.name
SLOW_CALLS_A_THREAD = 8  # at a few seconds each, more would outlast their callers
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
        self.larger, self._slow_calls = escalation and LargerModelStage(escalation, runtime), 0
        self.pipeline = (*STAGE_NAMES, LARGER_MODEL) if escalation else STAGE_NAMES
        self.stages: dict[str, Stage] = {one.name: one(model, runtime) for one in STAGES if one.name in hosted}
        self.admission, self._max_queue, self._remotes = Admission(0), max_queue, remotes
        self.resize(threads * runtime.batch_size)
        self._describer = cache(lambda: self._fetchers.submit(Describer, layout_model, device=runtime))
        self._batcher = Batcher(threads, runtime.batch_size)
        QUEUE_ITEMS.set_function(self._batcher.__len__)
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
        item = self.larger.with_preview(item) if self.larger else item
        for hosted, group in groupby(names, self.stages.__contains__):
            for part in [list(group)] if hosted else [[name] for name in group]:
                if not self.wants(part[0], item):
                    continue
                with tracer.start_as_current_span("+".join(part)):
                    if isinstance(item, Result):
                        item = await self._ask_larger(item, priority)
                    elif hosted:
                        stages = [self.stages[name] for name in part]
                        item = await asyncio.wrap_future(self._batcher.submit(item, stages, priority))
                    elif part[0] in self._remotes:
                        item = await self._remotes[part[0]](item, priority)
                    else:
                        item = item.fail(
                            ErrorCode.UNAVAILABLE, f"this server has no {part[0]}: see --stages and --remote"
                        )
        return item

    def wants(self, stage: str, item: Item) -> bool:
        """Whether that stage has work to do on this item."""
        return bool(self.larger and self.larger.wants(item)) if stage == LARGER_MODEL else not isinstance(item, Result)

    async def caption(self, item: Request | Reference | Result, transport: str, priority: Priority) -> Result:
        """The whole pipeline, for a call that already has its place."""
        with REQUEST_SECONDS.labels(transport).time():
            result = await self.run(await self.fetch(item), self.pipeline, priority)
            assert isinstance(result, Result)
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
        if "_slow_batcher" in vars(self):
            self._slow_batcher.close(wait=False)
        self._fetchers.shutdown(wait=False, cancel_futures=True)
        self._batcher.close()

    @cached_property
    def _slow_batcher(self) -> Batcher:
        """Made on first use, as a process that only passes previews on never loads the larger model."""
        assert self.larger
        return Batcher(self.larger.threads, self.larger.batch_size)

    async def _ask_larger(self, first: Result, priority: Priority) -> Result:
        """A backlog's item gets a failure that may pass, to try again. A caller gets the best result there is now."""
        assert self.larger
        is_call = priority == Priority.CALL
        if is_call and self._slow_calls >= min(SLOW_CALLS_A_THREAD * self.larger.threads, 32):
            busy = ticket_of(first).fail(ErrorCode.OVERLOADED, "the larger model is at capacity")
            return self.larger.settle(first, busy)
        self._slow_calls += is_call
        try:
            outcome = await asyncio.wrap_future(self._slow_batcher.submit(first, [self.larger], priority))
        finally:
            self._slow_calls -= is_call
        assert isinstance(outcome, Result)
        may_retry = priority == Priority.BACKLOG and outcome.error and outcome.error.code.retryable
        return outcome if may_retry else self.larger.settle(first, outcome)
