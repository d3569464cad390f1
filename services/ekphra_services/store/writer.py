"""A store's one writer."""

import math
import shlex
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pyarrow as pa

from ekphra.models.config import EncoderConfig
from ekphra.models.model import open_model
from ekphra.schema.results import Mark, Result
from ekphra.system.parallel import batches
from ekphra_services.outputs.base import Busy
from ekphra_services.outputs.replaced import report, set_aside
from ekphra_services.outputs.saved import marked
from ekphra_services.store.collection import LATER_COLUMNS, Collection, one_of
from ekphra_services.store.manifest import EMBEDDING, FORMAT, MANIFEST, TABLE, Manifest
from ekphra_services.store.store import Store
from ekphra_services.store.tombstones import Tombstones

__all__ = ["Busy", "Entry", "Writer", "open_writer"]

LOCK, TOMBSTONES, REPLACED = "writer.lock", "tombstones.sqlite", "captions.replaced"
INDEXED_FROM = 20_000  # images; below this, an exact scan is quick
GROWTH = 4  # the index is trained again when the table has grown this many times
WRITES_A_TIDYING = 32
FILE_ROWS = 1000  # tidying merges smaller files and leaves the others, so it doesn't copy the whole table
OLD_VERSIONS = timedelta(minutes=2)  # are kept this long for searches that are under way


@dataclass(frozen=True)
class Entry:
    result: Result
    stamp: int  # in nanoseconds. Of two entries for an id, the later one stands.
    thumbnail: bytes = b""
    key: str = ""  # its Kafka record's, by which a tombstone names it
    own_id: str = ""  # in the store, if another image there has the result's id
    place: str | None = None  # these three are as in a `Record`
    image_stamp: str | None = None
    digest: str | None = None
    original: str | None = None  # the model's caption, once a person has reviewed it

    @property
    def id(self) -> str:
        return self.own_id or self.result.id


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / LOCK, timeout=0, thread_local=False).acquire()
    except filelock.Timeout:
        raise Busy(f"another process is writing to {folder}") from None
    with lock:
        yield


@contextmanager
def open_writer(
    folder: Path, encoder: EncoderConfig, embedding: str | None, device: str, backbone: EncoderConfig | None = None
) -> Iterator["Writer"]:
    """It makes the store if there is none. `backbone` is what reads the pixels, where the caller knows it."""
    own = {LOCK, EMBEDDING, f"{TABLE}.lance", "lost+found", "__manifest"}
    if not (folder / MANIFEST).exists() and any(one.name not in own for one in folder.glob("[!.]*")):
        raise ValueError(f"{folder} holds other files: give the store a folder of its own")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not (folder / MANIFEST).exists():
            manifest = Manifest(FORMAT, new_id(), encoder, bool(embedding), backbone)
            with disk_errors(folder):
                Collection.create(folder, manifest, embedding, device)
            manifest.write(folder)
        collection = Store(folder, device).collection
        if clash := other_vectors(collection, encoder, backbone):
            raise ValueError(
                f"{folder} holds vectors of {clash}, which can't be ranked with this model's. It can still be "
                "searched. To add to it, first bring it to this model's encoder, giving the same --model if any:\n"
                f"    ekphra reencode --store {shlex.quote(str(folder))}"
            )
        if embedding and not has_embedding(collection, embedding):
            raise ValueError(f"{folder} was made with another embedding")
        yield Writer(collection, backbone)


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def other_vectors(collection: Collection, encoder: EncoderConfig, backbone: EncoderConfig | None) -> str | None:
    """Whose vectors it holds, unless they are this encoder's and this backbone's."""
    manifest = collection.manifest
    if manifest.encoder != encoder:
        return manifest.encoder.name
    if not backbone or manifest.backbone:
        return manifest.backbone.name if manifest.backbone and backbone not in (None, manifest.backbone) else None
    other = "fast" if backbone == encoder else "default"  # where the manifest doesn't say, the results do
    return f"the model {other}" if collection.table.count_rows(f"""result LIKE '%"model":"{other}@%'""") else None


def has_embedding(collection: Collection, embedding: str) -> bool:
    own = collection.folder / collection.manifest.embedding
    return collection.manifest.joint and open_model(embedding) == open_model(own)  # a copy may have a newer format


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """LanceDB reports a full disk as a `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"the store {folder} can't be written: {str(error).splitlines()[0]}") from error


class Writer:
    """Hold the store's lock while you use it. What a person wrote stays with its image, or else is set aside."""

    def __init__(self, collection: Collection, backbone: EncoderConfig | None = None) -> None:
        self.store, self._table = collection, collection.table
        self._tombstones = Tombstones(collection.folder / TOMBSTONES)
        with disk_errors(collection.folder):
            if missing := [pa.field(*one) for one in LATER_COLUMNS.items() if one[0] not in self._table.schema.names]:
                self._table.add_columns(missing)
        manifest = collection.manifest
        if (current := replace(manifest, format=FORMAT, backbone=manifest.backbone or backbone)) != manifest:
            current.write(collection.folder)
            collection.manifest = current
        self._reviewed = {row["id"] for row in collection.rows(["id"], "original IS NOT NULL")}

    def write(self, entries: Iterable[Entry], regardless: bool = False) -> None:
        """With `regardless`, they stand whatever the stamps say."""
        latest = {entry.id: entry for entry in sorted(entries, key=lambda entry: entry.stamp)}
        if not regardless:
            gone = self._tombstones.stamps(name for one in latest.values() for name in (one.id, one.key))
            latest = {
                name: one for name, one in latest.items() if one.stamp > max(gone.get(name, -1), gone.get(one.key, -1))
            }
        replaced = []
        for row in self._reviewed_rows(latest):
            if (entry := latest[row["id"]]).stamp <= row["stamp"] and not regardless:
                continue
            if _is_same_image(entry, row):
                old = Result.from_json(row["result"])
                kept = marked(entry.result, old.mark, caption=old.caption)
                latest[entry.id] = replace(entry, result=kept, original=entry.result.caption)
            else:
                replaced.append(row)
        set_aside_rows(self.store.folder, replaced)
        self.put(list(latest.values()), None if regardless else "source.stamp > target.stamp")

    def put(self, entries: Sequence[Entry], condition: str | None = None) -> None:
        """As they are, with no care for what they replace."""
        if entries:
            with self._change():
                merge = self._table.merge_insert("id").when_not_matched_insert_all()
                merge.when_matched_update_all(where=condition).execute(self._columns(entries))

    def restamp(self, rows: Sequence[dict[str, str | None]]) -> None:
        """Each has an `id`, and the `place` and `image_stamp` that its unchanged image has now."""
        if rows:
            with self._change():
                self._table.merge_insert("id").when_matched_update_all().execute(pa.Table.from_pylist(list(rows)))

    def amend(self, name: str, caption: str, mark: Mark | None) -> None:
        """A person's caption."""
        (row,) = self.store.rows(["id", "stamp", "result", "original"], one_of("id", [name]))
        result = Result.from_json(row["result"])
        original = result.caption if row["original"] is None else row["original"]
        row |= {"stamp": row["stamp"] + 1, "result": marked(result, mark, caption=caption).to_json()}
        row["original"] = original if mark or caption != original else None
        schema = pa.schema(self._table.schema.field(column) for column in row)
        with self._change():
            self._table.merge_insert("id").when_matched_update_all().execute(pa.Table.from_pylist([row], schema))
        self._reviewed.add(name)

    def remove(self, ids: Iterable[str]) -> None:
        for some in batches(ids, 1000):
            set_aside_rows(self.store.folder, self._reviewed_rows(some))
            with self._change():
                self._table.delete(one_of("id", some))

    def forget(self, stamps: Mapping[str, int]) -> None:
        """Remove the entries with these ids or keys, unless they are later, and refuse earlier ones from now on."""
        if not stamps:
            return
        self._tombstones.add(stamps)
        for names in batches(stamps, 1000):
            rows = self.store.rows(["id", "key", "stamp"], one_of("id", names) | one_of("key", names))
            self.remove(
                [row["id"] for row in rows if row["stamp"] <= max(stamps.get(row[by], -1) for by in ("id", "key"))]
            )

    def tidy(self) -> None:
        """Merge small files, drop old versions, and take new rows into the indexes."""
        from lancedb.index import BTree, IvfRq

        rows, size = self.store.count(), INDEXED_FROM
        with disk_errors(self.store.folder):
            if rows >= INDEXED_FROM:
                size *= GROWTH ** int(math.log(rows / INDEXED_FROM, GROWTH))
                names = [index.name for index in self._table.list_indices()]
                if (name := f"vectors_{size}") not in names:
                    partitions = math.isqrt(size) // 2
                    index = IvfRq("dot", num_partitions=partitions, num_bits=1, sample_rate=64, max_iterations=10)
                    self._table.create_index("vector", config=index, name=name)
                    self._table.create_index("id", config=BTree(), name="ids")
                for old in set(names) - {name, "ids"}:
                    self._table.drop_index(old)
            options = {"target_rows_per_fragment": max(FILE_ROWS, size // 20)}
            self._table.optimize(cleanup_older_than=OLD_VERSIONS, compaction_options=options)

    @contextmanager
    def _change(self) -> Iterator[None]:
        """Counted by the table's version, so that many short runs tidy no more often than one long one."""
        with disk_errors(self.store.folder):
            before = self._table.version
            yield
        if self._table.version // WRITES_A_TIDYING > before // WRITES_A_TIDYING:
            self.tidy()

    def _columns(self, entries: Sequence[Entry]) -> pa.Table:
        vectors = np.stack([self.store.vector(entry.result.pooled) for entry in entries]).astype(np.float16)
        columns = {
            name: [getattr(one, name) for one in entries] for name in ("id", "stamp", "thumbnail", *LATER_COLUMNS)
        }
        columns["result"] = [entry.result.to_json() for entry in entries]
        columns["pooled"] = [entry.result.pooled for entry in entries]
        columns["vector"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return pa.table(columns, self._table.schema)

    def _reviewed_rows(self, ids: Iterable[str]) -> Iterator[dict[str, Any]]:
        if reviewed := [name for name in ids if name in self._reviewed]:
            rows = self.store.rows(["id", "stamp", "result", "pooled", "digest", "original"], one_of("id", reviewed))
            yield from (row for row in rows if row["original"] is not None)


def set_aside_rows(folder: Path, rows: Iterable[dict[str, Any]]) -> None:
    report(folder / REPLACED, set_aside(folder / REPLACED, (row["result"] for row in rows)))


def _is_same_image(entry: Entry, row: dict[str, Any]) -> bool:
    return entry.digest == row["digest"] if entry.digest and row["digest"] else entry.result.pooled == row["pooled"]
