"""Deciding which images an output already has. Files, folders of parts and stores all decide it here."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

from ekphra.datasets.entry import Entry
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Output, Status, Task
from ekphra_services.outputs.records import (
    Record,
    Records,
    is_time_stamp,
    place_key,
    read_place_key,
    unchanged_since,
)
from ekphra_services.outputs.rows import printable


class Resumable(Output, ABC):
    """An image is done if its place has a record with its stamp. If only the stamp differs, its bytes decide."""

    def __init__(self, records: Records, retry_failed: bool) -> None:
        self.records, self._retry_failed = records, retry_failed

    @abstractmethod
    def restamp(self, record: Record) -> None:
        """Remember a new place or stamp for an image that is as it was."""

    @abstractmethod
    def add(self, outcome: Outcome, result: Result, earlier: Record | None) -> None:
        """Keep a result, in place of the earlier one if there is one."""

    def name_of(self, entry: Entry) -> str:
        return printable(entry.id)

    def plan(self, entry: Entry) -> Task | Status:
        if not self.records.meet(place := place_key(entry.place)):
            return Status.REPEATED
        if not (self._is_resumed and (record := self.records.last(place=place) or self._namesake(entry))):
            return Task(entry)
        if record.place is None:
            self.records.put([record := record._replace(place=place)])
        if record.failed and self._retry_failed:
            return Task(entry, earlier=record.number)
        if record.place == place and is_time_stamp(record.stamp) and unchanged_since(record.stamp, entry.place):
            return self._keep(record, entry)
        if record.place == place and entry.stamp in (record.stamp, "") and not is_time_stamp(record.stamp):
            return Status.FAILED_EARLIER if record.failed else Status.DONE
        return Task(entry, record.digest, record.number)

    def write(self, outcome: Outcome) -> Result | Status:
        entry, result = outcome.task.entry, outcome.result
        earlier = None if outcome.task.earlier is None else self.records[outcome.task.earlier]
        if result is None:
            assert earlier
            return self._keep(earlier, entry)
        if earlier and (earlier.caption or not earlier.failed):
            if says_nothing_of_the_image(result) and outcome.digest in ("", earlier.digest):
                return result
            if earlier.place and earlier.place != place_key(entry.place) and _exists(earlier.place):
                earlier, result = None, replace(result, id=path_id("/".join(filter(None, entry.place))))
        self.add(outcome, result, earlier)
        return result

    @cached_property
    def _is_resumed(self) -> bool:
        return bool(self.records)

    def _keep(self, record: Record, entry: Entry) -> Status:
        self.restamp(record._replace(place=place_key(entry.place), stamp=entry.stamp))
        return Status.FAILED_EARLIER if record.failed else Status.DONE

    def _namesake(self, entry: Entry) -> Record | None:
        """A record with this id and no place, or with another file's: the images may have been moved."""
        name = self.name_of(entry)
        if placeless := self.records.last(name=name, place=None):
            return placeless
        record = self.records.last(name=name)
        if not (record and record.place and os.path.isabs(read_place_key(record.place).origin)):
            return None
        may_be_shared = bool(entry.keys) and _exists(record.place)  # a table's ids needn't be unique
        return None if may_be_shared or self.records.has_met(record.place) else record


def says_nothing_of_the_image(result: Result) -> bool:
    """Whether it failed for a cause that may pass, which is no reason to give up an earlier caption."""
    error = result.error
    return error is not None and (error.code.retryable or error.code in (ErrorCode.NOT_FOUND, ErrorCode.FORBIDDEN))


def _exists(place: str) -> bool:
    return os.path.exists(read_place_key(place).origin)
