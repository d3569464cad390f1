"""What a job's paths stand for: the one reader behind caption, index, submit, train and eval."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import count, islice

import bracex

from ekphra.datasets.archives import tar_members, zip_members
from ekphra.datasets.columns import named
from ekphra.datasets.entry import Entry, Place, is_remote
from ekphra.datasets.files import WHOLE_FILE, File, Remote, as_image_error, required
from ekphra.datasets.folders import Found, in_folder, under_prefix
from ekphra.datasets.formats import kind_of, open_table
from ekphra.datasets.rows import table_entries, text_of, uri_entry
from ekphra.datasets.samples import is_note, samples, with_notes
from ekphra.datasets.selection import WHOLE, Exclusions, Seen, Shard
from ekphra.datasets.table import ColumnError
from ekphra.images.paths import OnSkip, has_image_suffix, path_id
from ekphra.schema.errors import ErrorCode, ImageError

MOST_EXPANDED = 1_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[str]
    image_column: str | None = None
    id_column: str | None = None
    exclude: Sequence[str] = ()
    shard: Shard = WHOLE
    remote: Remote | None = None

    def entries(self, on_skip: OnSkip = lambda name: None) -> Iterator[Entry]:
        """Lazily, each place once, and without reading an image. `on_skip` hears of the files that hold none."""
        return (entry for _, entry in self.named_entries(on_skip))

    def named_entries(self, on_skip: OnSkip = lambda name: None) -> Iterator[tuple[str, Entry]]:
        """Each with its name within its folder, archive or table."""
        turns = count()
        with closing(Seen()) as seen:
            for name, found in self._found(on_skip):
                if isinstance(found, Entry):
                    if (len(self.expanded) == 1 or not seen.count(found.place)) and self.shard.has(name):
                        yield name, self._identified(found)
                elif not seen.count(Place(found.origin, "", "listed")):
                    by_file = self._shards_by_file and kind_of(found.name) in ("tar", "zip", "parquet")
                    if not by_file or next(turns) % self.shard.among == self.shard.number:
                        yield from self._contents(name, found, WHOLE if by_file else self.shard, seen, on_skip)

    def _contents(
        self, name: str, file: File, shard: Shard, seen: Seen, on_skip: OnSkip
    ) -> Iterator[tuple[str, Entry]]:
        for inner, entry in self._open(file, on_skip):
            if self.exclusions.match(inner, f"{name}/{inner}"):
                continue
            if not (entry.keys and entry.place.part) and (repeat := seen.count(entry.place)):
                entry = replace(entry, place=entry.place._replace(row=f"{entry.place.row}#{repeat + 1}"))
            if shard.has(f"{name}/{entry.place.part or inner}/{entry.place.row}"):
                yield inner or entry.id, entry

    def _open(self, file: File, on_skip: OnSkip) -> Iterator[tuple[str, Entry]]:
        begun = False
        try:
            for pair in self._read(file, on_skip):
                begun = True
                yield pair
        except ColumnError as error:
            if len(self.expanded) == 1 or self.image_column or self.id_column:
                raise ValueError(f"{path_id(file.name)}: {error}") from error
            yield "", file.failure("", str(error), ErrorCode.UNSUPPORTED_FORMAT)  # one of whatever photos/* gave
        except Exception as error:
            failure = as_image_error(error, "the rest of the file" if begun else "the file")
            yield "", file.failure("end" if begun else "", failure.message, failure.code)

    def _read(self, file: File, on_skip: OnSkip) -> Iterator[tuple[str, Entry]]:
        if (kind := kind_of(file.name)) in ("tar", "zip"):
            for sample in samples((tar_members if kind == "tar" else zip_members)(file, on_skip)):
                yield from ((name.removeprefix("./"), self._identified(one)) for name, one in with_notes(sample))
        else:
            with open_table(file, self.image_column, [self.id_column]) as table:
                yield from table_entries(file, table, self.image_column, self.id_column, self.remote)

    def _identified(self, entry: Entry) -> Entry:
        """A sample's id may be a field of its .json."""
        if not (self.id_column and entry.columns):
            return entry
        if not (key := named(self.id_column, entry.columns)):
            _warn_of_missing_id(self.id_column)
        return replace(entry, id=own, keys=(key,)) if key and (own := text_of(entry.columns[key])) else entry

    def _found(self, on_skip: OnSkip) -> Iterator[Found]:
        stems = {stem for path in filter(has_image_suffix, self.expanded) for stem in (path, os.path.splitext(path)[0])}
        for path in self.expanded:
            if is_note(path, 0) and os.path.splitext(path)[0] in stems:  # an image's own, and no list of others
                on_skip(path)
            elif os.path.isdir(path):
                yield from in_folder(path, self.exclusions, self.image_column, on_skip)
            elif path.startswith("s3://") and not (has_image_suffix(path) or kind_of(path)):
                yield from under_prefix(path, required(self.remote), self.exclusions, self.image_column, on_skip)
            elif not self.exclusions.match(path):
                yield path if is_remote(path) else os.path.basename(path), self._one(path)

    def _one(self, path: str) -> Entry | File:
        if not (kind_of(path) or path.startswith("s3://")):
            return uri_entry(path, self.remote) if is_remote(path) else Entry.of_file(path)
        try:
            file = File.named(path, self.remote)
        except ImageError as error:
            if not kind_of(path):  # fetching it will give the error, or outlast it
                return uri_entry(path, self.remote)
            return File(path, path, "").failure("", error.message, error.code)
        return file if kind_of(path) else uri_entry(path, self.remote, file.stamp)

    @cached_property
    def expanded(self) -> list[str]:
        return list(dict.fromkeys(path for pattern in self.paths for path in _expand(pattern)))

    @cached_property
    def _shards_by_file(self) -> bool:
        """With an archive for each shard or more, a shard takes whole ones and never opens the rest."""
        files = (one for _, one in self._found(lambda name: None) if isinstance(one, File))
        archives = (one for one in files if kind_of(one.name) in ("tar", "zip", "parquet"))
        return 1 < self.shard.among == len(list(islice(archives, self.shard.among)))

    @cached_property
    def exclusions(self) -> Exclusions:
        return Exclusions(self.exclude)


def read_place(place: Place, remote: Remote | None = None) -> bytes:
    """The image that a place holds now, or an `ImageError`. A member or row is searched for from the file's start."""
    if not place.part:
        return (uri_entry(place.origin, remote) if place.is_uri else Entry.of_file(place.origin)).load()
    for entry in Inputs([place.origin], place.row or None, remote=remote).entries():
        if entry.place == place or entry.place.part == WHOLE_FILE:
            return entry.load()
    raise as_image_error(FileNotFoundError(), "")


@cache
def _warn_of_missing_id(column: str) -> None:
    log.warning("Some images have no field %r beside them, so their ids are their names", column)


def _expand(pattern: str) -> Iterable[str]:
    """WebDataset's shard-{000..099}.tar. A name that exists, or that isn't a data set's, stands for itself."""
    if "{" not in pattern or os.path.lexists(pattern) or (is_remote(pattern) and not kind_of(pattern)):
        return [pattern]
    try:
        return bracex.expand(pattern.replace("\\", "\\\\"), limit=MOST_EXPANDED)
    except bracex.ExpansionLimitException as error:
        raise ValueError(f"{pattern} stands for over {MOST_EXPANDED:,} names") from error
