"""Keeps items with `words` that haven't been seen away from the others, as encoding each costs as much as an image."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property

from ekphra.language.tagging import REMEMBERED_WORDS
from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Item, Request, Scene
from ekphra.schema.results import Result
from ekphra.stages import DecoderStage, Stage
from ekphra_services.engine.batcher import Batcher, Priority

MAX_CALLS = 16  # that may wait here, so that they can't take every place


class NewWords:
    """For use on the event loop only."""

    def __init__(self) -> None:
        self._seen, self._calls = OrderedDict[str, None](), 0

    def takes(self, item: Request | Scene, stages: Sequence[Stage]) -> bool:
        if not (item.decoding.words and isinstance(stages[-1], DecoderStage)):
            return False
        for word in self._seen.keys() & item.decoding.words:
            self._seen.move_to_end(word)
        return not all(word in self._seen for word in item.decoding.words)

    async def run(self, item: Request | Scene, stages: Sequence[Stage], priority: Priority) -> Item:
        """On one thread of its own. Later items with the same words go the usual way."""
        is_call = priority == Priority.CALL
        if is_call and self._calls >= MAX_CALLS:
            return item.fail(ErrorCode.OVERLOADED, "too many calls with new words are waiting; try again shortly")
        self._calls += is_call
        try:
            outcome = await asyncio.wrap_future(self._batcher.submit(item, stages, priority))
        finally:
            self._calls -= is_call
        if isinstance(outcome, Result) and outcome.pooled:  # it reached the decoder, as a blank image doesn't
            self._seen.update(dict.fromkeys(item.decoding.words))
            while len(self._seen) > REMEMBERED_WORDS:
                self._seen.popitem(last=False)
        return outcome

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(1, 1)

    def close(self) -> None:
        if "_batcher" in vars(self):
            self._batcher.close()
