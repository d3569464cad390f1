"""A server's queue in front of the larger model, apart from the stages' own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from ekphra.errors import ErrorCode
from ekphra.escalation import Doubt, Escalation, picture
from ekphra.items import Request
from ekphra.results import Result
from ekphra_services.telemetry import STAGE_ITEMS, STAGE_SECONDS

ESCALATION = "escalation"
WAITING_A_THREAD = 8  # calls; at a few seconds each, more would outlast their callers


class Escalator:
    def __init__(self, escalation: Escalation) -> None:
        self.escalation, self._calls = escalation, 0

    async def ask(self, doubt: Doubt) -> Result:
        return await asyncio.wrap_future(self._threads.submit(self._timed, doubt))

    async def revise(self, first: Result, request: Request, patient: bool) -> Result:
        """Past a bound, a call that isn't `patient` keeps its first caption, or doubts would fill the server."""
        if not patient and self._calls >= min(WAITING_A_THREAD * self.escalation.vlm.threads, 32):
            return self.escalation.settle(first, request.fail(ErrorCode.OVERLOADED, "the larger model is at capacity"))
        self._calls += not patient
        try:
            doubt = Doubt.of(first, await asyncio.to_thread(picture, request.image))
            return self.escalation.settle(first, await self.ask(doubt))
        finally:
            self._calls -= not patient

    def close(self) -> None:
        if "_threads" in vars(self):
            self._threads.shutdown(wait=False, cancel_futures=True)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.escalation.vlm.threads, ESCALATION)

    def _timed(self, doubt: Doubt) -> Result:
        STAGE_ITEMS.labels(ESCALATION).inc()
        with STAGE_SECONDS.labels(ESCALATION).time():
            return self.escalation.ask(doubt)
