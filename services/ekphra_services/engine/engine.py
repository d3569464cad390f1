"""Takes an item through stages, each hosted here or by another process."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING

from ekphra.describer import Describer
from ekphra.models.model import Model
from ekphra.runtimes import default_threads, select_runtime
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.schema.items import Item, Request, Scene, Ticket, ticket_of
from ekphra.schema.options import SEARCH, Decoding
from ekphra.schema.results import Hit, Object, Result
from ekphra.stages import STAGES, Stage
from ekphra.stages.larger_model import LargerModelStage, PictureStage
from ekphra.vlm.escalation import Escalation
from ekphra_services.engine.admission import Admission
from ekphra_services.engine.batcher import Batcher, Priority
from ekphra_services.engine.failures import Fault, classify
from ekphra_services.engine.health import CAUSES, Health, Problem
from ekphra_services.engine.new_words import NewWords
from ekphra_services.engine.probe import Probe, sample_item
from ekphra_services.inputs.fetcher import Fetcher
from ekphra_services.inputs.sources import Sources
from ekphra_services.telemetry import QUEUE_ITEMS, REQUEST_SECONDS, TOKENS, UNREADY, count, tracer
from ekphra_services.wire import Reference, with_defaults

if TYPE_CHECKING:
    from ekphra_services.store.store import Store

STAGE_NAMES = tuple(stage.name for stage in STAGES)
LARGER_MODEL = LargerModelStage.name
SLOW_CALLS = 8  # that may wait for the smallest larger model: more would outlast their callers
QUEUE_PER_SLOT = 16  # about a second of work on a CPU
STALLED_SECONDS, STUCK_SECONDS = 120, 600  # with batches running and none finished: not ready, and not alive
SLOW_STALLED_SECONDS = 1800
LAYOUT = (*SEARCH, "ban", "prefix", "gender_neutral")  # the options that need no image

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
        defaults: Decoding = Decoding(),
    ) -> None:
        runtime = select_runtime(device)
        threads = threads or default_threads(runtime)
        self.model, self.sources, self.store, self.defaults = model, sources, store, defaults
        self.larger, self._slow_calls = escalation and LargerModelStage(escalation, runtime), 0
        self._pictures = escalation and PictureStage(escalation, model.id, runtime)
        self.pipeline = (*STAGE_NAMES, LARGER_MODEL) if escalation else STAGE_NAMES
        self.stages: dict[str, Stage] = {one.name: one(model, runtime) for one in STAGES if one.name in hosted}
        self.admission, self._max_queue, self._remotes = Admission(0), max_queue, remotes
        self.resize(threads * runtime.batch_size)
        self._describer = cache(lambda: ThreadPoolExecutor(1).submit(Describer, layout_model, device=runtime))
        self._layout_defaults = Decoding(**{name: value for name, value in defaults.given().items() if name in LAYOUT})
        self._batcher, self._new_words = Batcher(threads, runtime.batch_size), NewWords()
        QUEUE_ITEMS.set_function(self._batcher.__len__)
        self.runtime, self.fetcher, self.health = runtime, Fetcher(sources), Health()
        if escalation:
            TOKENS.usage = escalation.usage
        self._probes: dict[tuple[str, ...], Probe] = {}
        self.health.add_check(self._stall)
        for cause in CAUSES:
            UNREADY.labels(cause).set_function(partial(self.health.has, cause))

    def resize(self, slots: int) -> None:
        """Say how many items are worked on at once, which sets how many may wait."""
        self.slots = slots
        self.admission.limit = self._max_queue or max(64, QUEUE_PER_SLOT * slots)

    async def run(self, item: Item | Reference, names: Sequence[str], priority: Priority) -> Item:
        """One attempt. Neighbouring hosted stages run back to back on one thread."""
        item = with_defaults(item, self.defaults)
        if isinstance(item, Reference):
            async with contextlib.AsyncExitStack() as held:
                try:
                    image = await held.enter_async_context(self.fetcher.fetch(item.uri))
                except ImageError as error:
                    return item.fail(error.code, error.message)
                return await self.run(Request(image, **item.ticket()), names, priority)
        if self._pictures and self._pictures.wants(item := self._pictures.with_preview(item)):
            item = await self.run_stage(item, self._pictures, priority)
        for hosted, group in groupby(names, self.stages.__contains__):
            for part in [list(group)] if hosted else [[name] for name in group]:
                if not self.wants(part[0], item):
                    continue
                with tracer.start_as_current_span("+".join(part)):
                    if isinstance(item, Result):
                        item = await self._ask_larger(item, priority)
                    elif hosted:
                        item = await self._run_hosted(item, part, priority)
                    elif part[0] in self._remotes:
                        item = await self._remotes[part[0]](item, priority)
                    else:
                        item = item.fail(
                            ErrorCode.UNAVAILABLE, f"this server has no {part[0]}: see --stages and --remote"
                        )
        return item

    async def run_stage(self, item: Item, stage: Stage, priority: Priority) -> Item:
        """For a stage that is no part of the pipeline."""
        return await asyncio.wrap_future(self._batcher.submit(item, [stage], priority))

    def runs(self, names: Sequence[str]) -> list[list[str]]:
        """These stages as a stream takes them: neighbours together, and the slow one, after the last, by itself."""
        runs = [list(run) for own, run in groupby(STAGE_NAMES, names.__contains__) if own]
        return runs + [[LARGER_MODEL]] * bool(self.larger and STAGE_NAMES[-1] in names)

    def is_optional(self, stage: str) -> bool:
        """Whether the items that don't need it go past it, and so overtake those that do."""
        return stage == LARGER_MODEL

    def capacity(self, stage: str) -> int:
        """How many items it works on at once. Asking may load a model."""
        return self.larger.threads * self.larger.batch_size if self.larger and stage == LARGER_MODEL else self.slots

    def settle(self, item: Item, outcome: Item) -> Item:
        """What stands, once a backlog's item won't be tried again."""
        if self.larger and isinstance(item, Result) and isinstance(outcome, Result) and outcome.error:
            return self.larger.settle(item, outcome)
        return outcome

    def wants(self, stage: str, item: Item) -> bool:
        """Whether that stage has work to do on this item."""
        return bool(self.larger and self.larger.wants(item)) if stage == LARGER_MODEL else not isinstance(item, Result)

    async def caption(self, item: Request | Reference | Result, transport: str, priority: Priority) -> Result:
        """The whole pipeline, for a call that already has its place."""
        with REQUEST_SECONDS.labels(transport).time():
            result = await self.run(item, self.pipeline, priority)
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
        if option := ticket.decoding.for_larger_model:
            raise ImageError(ErrorCode.INVALID_REQUEST, f"{option} is for a larger model, which reads no layouts")
        describer = await self.describer()
        scene = with_defaults(describer.scene(objects, ticket), self._layout_defaults)
        result = await self.run_stage(scene, describer.stage, Priority.CALL)
        assert isinstance(result, Result)
        return count(transport, result)

    async def search(self, query: str | bytes, count: int) -> list[Hit]:
        if not self.store:
            raise ImageError(ErrorCode.INVALID_REQUEST, "this server was started without --store")
        with self.admission.hold(len(query)), REQUEST_SECONDS.labels("search").time():
            try:
                return await asyncio.to_thread(self.store.search, query, count)
            except (ModelError, OSError, RuntimeError) as error:
                log.exception("A search failed")
                raise ImageError(ErrorCode.UNAVAILABLE, f"the store can't be read: {type(error).__name__}") from error

    def close(self) -> None:
        if "_slow_batcher" in vars(self):
            self._slow_batcher.close(wait=False)
        self._new_words.close()
        self._batcher.close()

    async def _run_hosted(self, item: Item, names: Sequence[str], priority: Priority) -> Item:
        """A failure that a good sample has too isn't the item's."""

        def run(item: Item, priority: Priority) -> Awaitable[Item]:
            stages = [self.stages[name] for name in names]
            if not isinstance(item, Result) and self._new_words.takes(item, stages):
                return self._new_words.run(item, stages, priority)
            return asyncio.wrap_future(self._batcher.submit(item, stages, priority))

        outcome = await run(item, priority)
        if classify(outcome) is not Fault.UNKNOWN:
            return outcome
        assert isinstance(outcome, Result) and outcome.error
        probe = Probe(lambda: run(sample_item(self.model, names[0]), Priority.CALL), self.health)
        if await self._probes.setdefault(tuple(names), probe).broken():
            return replace(outcome, error=replace(outcome.error, code=ErrorCode.UNAVAILABLE))
        return outcome

    def _stall(self) -> Problem | None:
        if (seconds := self._batcher.stalled_seconds()) > STALLED_SECONDS:
            return Problem("stalled", f"no batch has finished for {seconds:.0f} s", fatal=seconds > STUCK_SECONDS)
        if "_slow_batcher" in vars(self) and (seconds := self._slow_batcher.stalled_seconds()) > SLOW_STALLED_SECONDS:
            return Problem("stalled", f"the larger model hasn't answered for {seconds:.0f} s")
        return None

    @cached_property
    def _slow_batcher(self) -> Batcher:
        """Made on first use, as a process that only passes previews on never loads the larger model."""
        assert self.larger
        return Batcher(self.larger.threads, self.larger.batch_size)

    async def _ask_larger(self, first: Result, priority: Priority) -> Result:
        """A backlog's item gets the failure, to try again or `settle`. A caller gets the best result there is now."""
        assert self.larger
        is_call = priority == Priority.CALL
        if is_call and self._slow_calls >= max(SLOW_CALLS, 2 * self.capacity(LARGER_MODEL)):
            busy = ticket_of(first).fail(ErrorCode.OVERLOADED, "the larger model is at capacity")
            return self.larger.settle(first, busy)
        self._slow_calls += is_call
        try:
            outcome = await asyncio.wrap_future(self._slow_batcher.submit(first, [self.larger], priority))
        finally:
            self._slow_calls -= is_call
        assert isinstance(outcome, Result)
        return outcome if priority == Priority.BACKLOG else self.larger.settle(first, outcome)
