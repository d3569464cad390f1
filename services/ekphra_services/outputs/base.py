"""What a run needs from a place that takes its results."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from ekphra.datasets.entry import Entry
from ekphra.schema.results import ESCALATION_FAILED, Result


class Busy(ValueError):
    """Another process is writing the same output."""


class Status(StrEnum):
    """What became of an image, in the summary's words."""

    CAPTIONED = "captioned"
    DONE = "already done"
    FAILED = "failed"
    FAILED_EARLIER = "failed earlier (see --retry-failed)"
    NOT_ESCALATED = "failed to escalate"
    REPEATED = "named twice"

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.FAILED_EARLIER, Status.NOT_ESCALATED)

    @classmethod
    def of(cls, result: Result) -> "Status":
        if result.error:
            return cls.FAILED
        return cls.NOT_ESCALATED if ESCALATION_FAILED in result.flags else cls.CAPTIONED


@dataclass(frozen=True)
class Task:
    """An image to load, and to caption unless its bytes turn out to have `digest`."""

    entry: Entry
    digest: str = ""
    earlier: int | None = None  # the number of the output's record of it


@dataclass(frozen=True)
class Outcome:
    task: Task
    digest: str  # of the image's bytes; empty if they couldn't be had
    result: Result | None  # None if they haven't changed


class Output:
    on_screen = False
    hides_errors = True  # so the run reports each on standard error
    previews: tuple[int, ...] = ()  # the sides of the small pictures that it wants with each result

    def plan(self, entry: Entry) -> Task | Status:
        """What there is to do for this image, or why there is nothing."""
        return Task(entry)

    def write(self, outcome: Outcome) -> Result | Status:
        """Return the result, an error in its place if it alone couldn't be stored, or why the earlier one stands."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass
