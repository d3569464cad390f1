"""A results file, or a folder of parts, as the output of a run."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from ekphra.datasets.entry import Entry
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Status, Task
from ekphra_services.outputs.records import Record, read_place_key
from ekphra_services.outputs.results import Results
from ekphra_services.outputs.resumable import Resumable
from ekphra_services.outputs.settings import Settings

MOST_EARLY_FAILURES = 10_000


class ResultsFile(Resumable):
    """With `overwrite`, what the file holds stays until there is a caption to put in its place."""

    def __init__(self, path: Path, form: str, settings: Settings, overwrite: bool, retry_failed: bool) -> None:
        self.results = Results(path, form, settings)
        super().__init__(self.results.records, retry_failed)
        self._overwrite, self._containers = overwrite, set[str]()
        self._early_failures: list[tuple[Outcome, Result]] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.results.locked())
            self._overwrite = self._overwrite and bool(self.results.table.files())
            if not self._overwrite:
                self._load()
                stack.callback(self.results.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            if not any(exception):
                self._drop_mended()
        if self._overwrite and self._early_failures and not any(exception):
            raise self._untouched()

    def plan(self, entry: Entry) -> Task | Status:
        if entry.place.part:
            self._containers.add(entry.place.origin)
        return super().plan(entry)

    def restamp(self, record: Record) -> None:
        self.results.restamp(record)

    def add(self, outcome: Outcome, result: Result, earlier: Record | None) -> None:
        if self._overwrite and result.error:
            self._early_failures.append((outcome, result))
            if len(self._early_failures) >= MOST_EARLY_FAILURES:
                raise self._untouched()
            return
        if self._overwrite:
            self._overwrite = False
            self.results.clear()
            self._stack.callback(self.results.close)
            for failure in self._early_failures:
                self.results.add(*failure, None)
        self.results.add(outcome, result, earlier)

    def _load(self) -> None:
        try:
            self.results.load()
        except ValueError as error:
            advice = "It is untouched. To start again, choose another name or use --overwrite."
            raise ValueError(f"{self.results.path} can't be resumed: {error}. {advice}") from error
        self.records = self.results.records
        if self.results.table.files():
            self.results.prepare()

    def _drop_mended(self) -> None:
        """An error for a shard's lost end, or for a damaged row, that the file no longer has."""
        for record in self.records.failures() if self._containers else ():
            place = record.place
            if place and read_place_key(place).origin in self._containers and not self.records.has_met(place):
                self.results.drop(record)

    def _untouched(self) -> ValueError:
        return ValueError(f"no image got a caption, so {self.results.path} is left as it was")
