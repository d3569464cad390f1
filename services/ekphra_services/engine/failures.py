"""The failure policy of every transport: whose fault a failure is, and when to try again."""

import asyncio
import logging
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self, TypeVar

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.results import Result
from ekphra_services.engine.health import Health, Problem
from ekphra_services.telemetry import WAITS

Value = TypeVar("Value")

MAX_ATTEMPTS = 3  # at an item that gives `internal` or crashes its process, before the fault counts as its own
MAX_PASSED_OVER = 20  # times that a stage is unavailable to one item while it serves others

log = logging.getLogger(__name__)


class Fault(Enum):
    ITEM = auto()  # an error result, at once
    SOURCE = auto()  # tried again for a limited time, while other items go ahead
    UNKNOWN = auto()  # tried again a few times
    SYSTEM = auto()  # everyone's: work waits, and the process isn't ready


def classify(outcome: object) -> Fault | None:
    """Of the error that a fetch raised, or of a stage's outcome. None if it is no failure."""
    if isinstance(outcome, ImageError):
        return Fault.SOURCE if outcome.code.retryable else Fault.ITEM
    if not (isinstance(outcome, Result) and outcome.error):
        return None
    if outcome.error.code == ErrorCode.INTERNAL:
        return Fault.UNKNOWN
    return Fault.SYSTEM if outcome.error.code.retryable else Fault.ITEM


@dataclass(frozen=True)
class Schedule:
    """Exponential backoff with no count to keep: a wait is about as long as the failure has lasted. In seconds."""

    shortest: float
    longest: float
    limit: float = math.inf

    def delay(self, age: float, retry_after: float = 0) -> float | None:
        """How long to wait, `age` after the first failure. None means giving up."""
        if age + retry_after >= self.limit:
            return None
        backoff = min(max(age, self.shortest), self.longest) * random.uniform(0.5, 1)
        return max(min(backoff, self.limit - age), retry_after)


OUTAGE = Schedule(0.2, 5)
PARKED = Schedule(1, 300, limit=3600)
COMMAND_LINE = Schedule(1, 15, limit=60)


async def retry(
    attempt: Callable[[], Awaitable[Value]], passing: Callable[[Exception], bool], schedule: Schedule
) -> Value:
    """Repeat while it raises an error that is `passing`. When the schedule ends, that error is raised."""
    first = None
    while True:
        try:
            return await attempt()
        except Exception as error:
            first = first or time.monotonic()
            delay = schedule.delay(time.monotonic() - first, getattr(error, "retry_after", 0))
            if delay is None or not passing(error):
                raise
        await asyncio.sleep(delay)


class Outage:
    """One wait for something that all work needs. Until it ends, `health` names it."""

    def __init__(self, cause: str, health: Health | None = None, **where: object) -> None:
        self._cause, self._health, self._where = cause, health or Health(), where
        self._since: float | None = None

    def failed(self, reason: object) -> float:
        """Note a failure, and return how many seconds to wait before the next attempt."""
        WAITS.labels(self._cause).inc()
        log.warning("Waiting for the %s: %s", self._cause, reason, extra=self._where)
        self._since = self._since or time.monotonic()
        self._health.report(self, Problem(self._cause, str(reason), self._since))
        return OUTAGE.delay(time.monotonic() - self._since) or 0

    async def wait(self, reason: object) -> None:
        await asyncio.sleep(self.failed(reason))

    def end(self) -> None:
        self._since = None
        self._health.report(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()


class StageRetries:
    """Takes a backlog's items through stages, until each has an outcome that is its own."""

    def __init__(self, health: Health) -> None:
        self._health, self._successes = health, 0

    async def run(self, step: Callable[[], Awaitable[Value]], **where: object) -> Value:
        failures, successes = Counter[Fault](), self._successes
        with Outage("stage", self._health, **where) as outage:
            while (fault := classify(outcome := await step())) in (Fault.UNKNOWN, Fault.SYSTEM):
                assert isinstance(outcome, Result) and outcome.error
                passed_over = outcome.error.code != ErrorCode.OVERLOADED and self._successes > successes
                failures[fault] += fault is Fault.UNKNOWN or passed_over
                if failures[Fault.UNKNOWN] >= MAX_ATTEMPTS or failures[Fault.SYSTEM] >= MAX_PASSED_OVER:
                    break
                successes = self._successes
                await (outage.wait(outcome.error.message) if fault is Fault.SYSTEM else asyncio.sleep(OUTAGE.shortest))
        self._successes += not fault
        return outcome
