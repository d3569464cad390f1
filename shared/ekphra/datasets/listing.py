"""What a job's paths stand for: the one reader behind caption, index, submit, train and eval."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import count, islice
from pathlib import Path

import bracex

from ekphra.datasets.archives import tar_members, zip_members
from ekphra.datasets.columns import named
from ekphra.datasets.entry import Entry, Place, file_stamp, is_remote
from ekphra.datasets.files import WHOLE_FILE, File, Remote, as_image_error, required
from ekphra.datasets.formats import kind_of, open_table
from ekphra.datasets.rows import table_entries, text_of, uri_entry
from ekphra.datasets.samples import Note, is_note, samples, with_notes
from ekphra.datasets.selection import WHOLE, Exclusions, Seen, Shard
from ekphra.datasets.table import ColumnError
from ekphra.images.decode import read_file
from ekphra.images.paths import has_image_suffix, is_hidden_path, path_id, walk
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.system.parallel import map_batches

OnSkip = Callable[[str], object]
Found = tuple[str, Entry | File]  # an image or a file of many, with its name below the path that the user gave

MOST_EXPANDED = 1_000_000
NOTE_THREADS = 16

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
                yield from self._in_folder(path, on_skip)
            elif path.startswith("s3://") and not (has_image_suffix(path) or kind_of(path)):
                yield from self._under_prefix(path, on_skip)
            elif not self.exclusions.match(path):
                yield path if is_remote(path) else os.path.basename(path), self._one(path)

    def _one(self, path: str) -> Entry | File:
        if not (kind_of(path) or path.startswith("s3://")):
            return uri_entry(path, self.remote) if is_remote(path) else Entry.of_file(path)
        try:
            file = File.named(path, self.remote)
        except ImageError as error:
            return (
                File(path, path, "").failure("", error.message, error.code)
                if kind_of(path)
                else uri_entry(path, self.remote)
            )
        return file if kind_of(path) else uri_entry(path, self.remote, file.stamp)

    def _in_folder(self, top: str, on_skip: OnSkip) -> Iterator[Found]:
        """Shards count only in a folder with no loose images, so that a backup among photos is left alone."""
        start = len(os.path.join(top, ""))
        for path, folder in walk(top, lambda path: self.exclusions.match(f"{path[start:]}/", f"{path}/"), on_skip):
            name, base = path[start:], os.path.basename(path)
            if self.exclusions.match(name, path):
                continue
            if not folder:
                yield name, Entry.of_file(path)
            elif has_image_suffix(base):
                place = Place(os.path.join(folder.real, base))
                entry = Entry(path_id(path), place, file_stamp(path), partial(read_file, Path(path)))
                stem = os.path.splitext(base)[0]
                if stem.isdigit() and f"{stem}.json" in folder.names:  # as img2dataset writes them
                    notes = [f"{stem}.json", f"{stem}.txt"]
                    read = [Note(partial(read_file, Path(folder.real, note))) for note in notes]
                    ((_, entry),) = with_notes([(base, entry), *zip(notes, read, strict=True)])
                yield name, entry
            elif not folder.has_images and self._is_shard(file := File.named(path, None)):
                yield name, file
            else:
                on_skip(path)

    def _under_prefix(self, prefix: str, on_skip: OnSkip) -> Iterator[Found]:
        remote, prefix = required(self.remote), prefix.rstrip("/") + "/"

        def members() -> Iterator[tuple[str, Entry | Note | File]]:
            for file in remote.walk(prefix):
                name = file.name[len(prefix) :]
                if name.endswith("/") or is_hidden_path(name) or self.exclusions.match(name, file.name):
                    continue
                if has_image_suffix(name):
                    yield name, uri_entry(file.name, remote, file.stamp)
                elif self._is_shard(file):
                    yield name, file
                elif name.endswith((".json", ".txt")) and Path(name).stem.isdigit():
                    yield name, Note(partial(remote.fetch, file.name))
                else:
                    on_skip(file.name)

        def gather(batch: list[list[tuple[str, Entry | Note | File]]]) -> list[list[Found]]:
            (sample,) = batch
            if not any(name.endswith(".json") for name, _ in sample):
                sample = [member for member in sample if not isinstance(member[1], Note)]
            shards: list[Found] = [(name, one) for name, one in sample if isinstance(one, File)]
            return [[*shards, *with_notes(sample)]]

        for found in map_batches(gather, samples(members()), 1, NOTE_THREADS):
            yield from found

    def _is_shard(self, file: File) -> bool:
        """Other Parquet files in a folder describe its images, as img2dataset's do."""
        if (kind := kind_of(file.name)) != "parquet":
            return kind == "tar"
        from ekphra.datasets.parquet import holds_images

        try:
            return bool(self.image_column) or holds_images(file)
        except Exception:  # reading it will give the error
            return True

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


def read_place(place: Place, remote: Remote | None = None, image_column: str | None = None) -> bytes:
    """The image that a place holds now, or an `ImageError`. A member or row is searched for from the file's start."""
    if not place.part:
        return (uri_entry(place.origin, remote) if place.is_uri else Entry.of_file(place.origin)).load()
    for entry in Inputs([place.origin], image_column, remote=remote).entries():
        if entry.place.part in (place.part, WHOLE_FILE):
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
