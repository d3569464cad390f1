"""Whether a process is ready, whether it should be restarted, and why."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

GRACE_SECONDS = 5.0  # a problem that is over sooner isn't reported
CAUSES = ("broker", "stage", "store", "stalled")


@dataclass(frozen=True)
class Problem:
    cause: str  # one of CAUSES
    detail: str
    since: float = -math.inf  # on the monotonic clock
    fatal: bool = False  # a restart would help

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}"


class Health:
    def __init__(self) -> None:
        self._reported: dict[Hashable, Problem] = {}
        self._checks: list[Callable[[], Problem | None]] = []

    def report(self, reporter: Hashable, problem: Problem | None) -> None:
        """Each reporter has one problem at most. None withdraws it."""
        if problem:
            self._reported[reporter] = problem
        else:
            self._reported.pop(reporter, None)

    def add_check(self, check: Callable[[], Problem | None]) -> None:
        """For a part that can't report, when it is stuck."""
        self._checks.append(check)

    def problems(self) -> list[Problem]:
        """The fatal ones first, and then the oldest."""
        found = [*self._reported.values(), *filter(None, (check() for check in self._checks))]
        lasting = [one for one in found if time.monotonic() - one.since >= GRACE_SECONDS]
        return sorted(lasting, key=lambda one: (not one.fatal, one.since))

    def has(self, cause: str) -> bool:
        return any(one.cause == cause for one in self.problems())

    def why_not_ready(self) -> str | None:
        return next((str(one) for one in self.problems()), None)

    def why_not_alive(self) -> str | None:
        return next((str(one) for one in self.problems() if one.fatal), None)
