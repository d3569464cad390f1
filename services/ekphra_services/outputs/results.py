"""An output's rows, each paired with its record. The rows say what is done, and the ledger of which images."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

from filelock import FileLock, Timeout

from ekphra.schema.results import Result
from ekphra_services.outputs.base import Busy, Outcome
from ekphra_services.outputs.formats import FOREIGN, FORMATS
from ekphra_services.outputs.ledger import Ledger
from ekphra_services.outputs.records import Record, Records, find_file, place_key, time_stamp
from ekphra_services.outputs.replaced import report, set_aside
from ekphra_services.outputs.rows import Row, Table, printable
from ekphra_services.outputs.settings import Settings
from ekphra_services.outputs.text_table import TextTable

PARTS = "parts"  # the format of a folder of Parquet files
OUTDATED = "outdated"  # a stamp that no image has

# A row and a record are paired by the first of these that they share. A person may have edited, sorted or renamed.
LIKENESSES = (("name", "evidence", "caption"), ("name", "evidence"), ("name",), ("evidence",))


class Results:
    """With `settings`, it is for a run: rows that were made with others are refused."""

    def __init__(self, path: Path, form: str, settings: Settings | None = None) -> None:
        self.path, self._form, self._settings = path.resolve(), form, settings
        hidden, self._replaced = beside(self.path, form)
        self._ledger, self._lock = Ledger(hidden, self.path.parent), hidden.with_name(f"{hidden.name}.lock")
        self._prepared = False
        self._reset()

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock, timeout=0).acquire()
        except Timeout:
            raise Busy(f"another run is writing {self.path}") from None
        with lock:
            yield

    def load(self) -> None:
        """It changes nothing on disk."""
        self._reset()
        unpaired, loose = Records(self._ledger.read()), Records()
        self.records.put(self._in_step(unpaired, loose))
        for likeness in LIKENESSES if unpaired else ():
            self._pair(loose, unpaired, likeness)
        if self._settings and self._ledger.settings and any(one.caption or not one.failed for one in self.records):
            self._settings.check_stated(self._ledger.settings)
        for record in self.records if self._settings and not self._ledger.settings else ():
            self._check(self.table.result(record.number))
        self._sequence = self.records.next_sequence()
        self._adopt(loose)
        self._dropped.put(self.records.superseded())

    def prepare(self) -> None:
        """Before the first change: put on record what `load` worked out, as it depends on the output's times."""
        if self._prepared:
            return
        self.table.repair(lambda text: set_aside(self._replaced, [text]))
        settings = str(self._settings or self._ledger.settings)
        if self._stale or self._ledger.damaged or not self._ledger.path.exists() or settings != self._ledger.settings:
            self._ledger.rewrite(settings, self.records)
        self._prepared = True

    def standing(self) -> Iterator[Record]:
        """Without the rows that later ones replace."""
        dropped = iter(self._dropped)
        upcoming = next(dropped, None)
        for record in self.records:
            if upcoming and upcoming.number == record.number:
                upcoming = next(dropped, None)
            else:
                yield record

    def restamp(self, record: Record) -> None:
        self.prepare()
        self._note(record)

    def add(self, outcome: Outcome, result: Result, earlier: Record | None) -> None:
        """The earlier row is dropped only at the end, so a kill loses nothing."""
        self.prepare()
        entry = outcome.task.entry
        record = _as_record(self._count, self.table.append(result, entry))
        if earlier:
            record = record._replace(former=" ".join([earlier.evidence, *earlier.former.split()[:3]]))
        self._note(self._next(record, place_key(entry.place), entry.stamp, outcome.digest))
        self._count += 1
        if earlier:
            self.drop(earlier)

    def drop(self, record: Record) -> None:
        self._dropped.put([record])

    def clear(self) -> None:
        """Start again, but keep aside the rows that are known to be a person's."""
        old = Results(self.path, self._form)
        with suppress(ValueError):  # it isn't an output of ours, and the user has asked to replace it
            old.load()
            personal = (record for record in old.records if record.personal)
            known = (one for one in personal if one.caption is not None or old.table.result(one.number).mark)
            self._set_aside(old.table, known)
        self.table.clear()
        self._ledger.path.unlink(missing_ok=True)

    def close(self) -> None:
        if dropping := bool(self._dropped):
            self.prepare()
            self._set_aside(self.table, (record for record in self._dropped if record.personal))
        self._ledger.close()
        self.table.close(record.number for record in self._dropped)
        if dropping:
            renumbered = (record._replace(number=number) for number, record in enumerate(self.standing()))
            self._ledger.rewrite(self._ledger.settings, renumbered)

    def _reset(self) -> None:
        self.table = _open_table(self.path, self._form, self._settings)
        self.records, self._dropped = Records(), Records()
        self._count, self._sequence, self._stale = 0, 0, False
        self._prepared = False

    def _next(self, record: Record, place: str | None, stamp: str, digest: str) -> Record:
        self._sequence += 1
        return record._replace(place=place, stamp=stamp, digest=digest, sequence=self._sequence - 1)

    def _note(self, record: Record) -> None:
        self._ledger.append(record)
        self.records.put([record])

    def _set_aside(self, table: Table, records: Iterable[Record]) -> None:
        report(self._replaced, set_aside(self._replaced, (table.text(record.number) for record in records)))

    def _in_step(self, unpaired: Records, loose: Records) -> Iterator[Record]:
        """The records of the rows that are just as they were written, and where. The other rows go to `loose`."""

        def original(name: str) -> str | None:
            return record.caption if (record := unpaired.last(name=printable(name))) else None

        for number, (row, record) in enumerate(zip_longest(self.table.scan(original), unpaired)):
            now = row and _as_record(number, row)
            self._count += bool(row)
            if now and record and (now[:2], now.caption, now.evidence) == (record[:2], record.caption, record.evidence):
                unpaired.remove(number)
                yield _paired(now, record)
            else:
                self._stale = True
                loose.put([now] if now else [])

    def _pair(self, loose: Records, unpaired: Records, likeness: tuple[str, ...]) -> None:
        for now in reversed(loose):  # from the end, as a later record supersedes an earlier one
            values = {name: getattr(now, name) for name in likeness}
            if any(values.values()) and (record := unpaired.last(**values)):
                if now.evidence != record.evidence:  # another output may have been put in this one's place
                    self._check(self.table.result(now.number))
                self.records.put([_paired(now, record)])
                unpaired.remove(record.number)
                loose.remove(now.number)

    def _check(self, result: Result) -> None:
        if self._settings and result.model and not result.error:
            self._settings.check(result)

    def _adopt(self, loose: Records) -> None:
        """Rows with no record are an earlier release's, or a person's, or their output was parted from its ledger."""
        if not loose:
            return
        status = max(map(os.stat, self.table.files()), key=lambda one: one.st_mtime_ns)
        copied = status.st_ctime_ns > status.st_mtime_ns + 10**9  # then the images' change times may be the copy's too
        stamp, ours = time_stamp(status.st_mtime_ns, strict=not copied), bool(self.records)
        for now in loose:
            result = self.table.result(now.number)
            ours = ours or bool(result.model or result.error)
            self._check(result)
            place = find_file(result.id, str(self.path.parent))
            self.records.put([self._next(now, place, stamp, "")._replace(caption=None, personal=bool(now.caption))])
        if not ours and self._form != "text":
            raise ValueError(FOREIGN)


def beside(path: Path, form: str) -> tuple[Path, Path]:
    """An output's ledger, and its file of replaced captions. Readers of a folder of parts pass over both."""
    if form == PARTS:
        return path / ".ekphra", path / "_replaced"
    return path.with_name(f".{path.name}.ekphra"), path.with_name(f"{path.name}.replaced")


def _open_table(path: Path, form: str, settings: Settings | None) -> Table:
    if form in FORMATS:
        return TextTable(path, FORMATS[form](settings))
    from ekphra_services.outputs.parquet import ParquetTable

    return ParquetTable(path, in_parts=form == PARTS)


def _as_record(number: int, row: Row) -> Record:
    name, caption, evidence, notes = printable(row.id), row.caption, row.evidence, row.notes
    return Record(number, name, caption=caption, evidence=evidence, notes=notes, failed=row.failed, personal=row.marked)


def _paired(now: Record, record: Record) -> Record:
    """A row's record, with what follows from the row as it is now."""
    if now.evidence != record.evidence and now.evidence in record.former.split():
        record = record._replace(stamp=OUTDATED, digest="", caption=None)
    if record.caption is None:
        return record._replace(number=now.number, name=now.name, failed=now.failed, personal=bool(now.caption))
    edited = now.caption != record.caption
    personal = edited or now.personal or (now.evidence, now.notes) != (record.evidence, record.notes)
    return record._replace(number=now.number, name=now.name, failed=now.failed and not edited, personal=personal)
