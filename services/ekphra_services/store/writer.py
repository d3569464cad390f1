"""A store's one writer."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
from lancedb.expr import col
from lancedb.index import BTree, IvfRq

from ekphra.models.config import EncoderConfig
from ekphra.models.model import open_model
from ekphra.schema.features import Features
from ekphra.schema.results import Result
from ekphra.system.parallel import batches
from ekphra_services.store.space import JointSpace
from ekphra_services.store.store import EMBEDDING, MANIFEST, TABLE, Store

LOCK = "writer.lock"
INDEXED_FROM = 20_000  # images; below this, an exact scan is quick
GROWTH = 4  # the index is trained again when the table has grown this many times
WRITES_A_TIDYING = 32
OLD_VERSIONS = timedelta(minutes=2)  # are kept this long for searches that are under way


class Busy(ValueError):
    pass


@dataclass(frozen=True)
class Entry:
    result: Result
    stamp: int  # when it was captioned, in nanoseconds. Of two entries for an id, the later one stands.
    thumbnail: bytes = b""


@contextmanager
def open_writer(folder: Path, encoder: EncoderConfig, embedding: str | None, device: str) -> Iterator["Writer"]:
    """It makes the store if there is none."""
    own = {LOCK, EMBEDDING, f"{TABLE}.lance", "lost+found", "__manifest"}
    if not (folder / MANIFEST).exists() and any(one.name not in own for one in folder.glob("[!.]*")):
        raise ValueError(f"{folder} holds other files: give the store a folder of its own")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Busy(f"another process is writing to {folder}") from None
    try:
        if not (folder / MANIFEST).exists():
            Store.create(folder, encoder, JointSpace(embedding, encoder, device) if embedding else None)
        store = Store(folder, device)
        if store.manifest.encoder != encoder:
            raise ValueError(f"{folder} holds vectors of {store.manifest.encoder.name}, not of {encoder.name}")
        if embedding and not (store.manifest.joint and _same(embedding, folder / EMBEDDING)):
            raise ValueError(f"{folder} was made with another embedding")
        yield Writer(store)
    finally:
        lock.release()


def _same(first: str, second: Path) -> bool:
    return open_model(first).fingerprint == open_model(second).fingerprint


class Writer:
    def __init__(self, store: Store) -> None:
        self.store, self._table, self._writes = store, store.table, 0

    def stamps(self) -> dict[str, int]:
        columns = self._table.search().select(["id", "stamp"]).limit(None).to_arrow().to_pydict()
        return dict(zip(columns["id"], columns["stamp"], strict=True))

    def write(self, entries: Iterable[Entry]) -> None:
        latest = {entry.result.id: entry for entry in sorted(entries, key=lambda entry: entry.stamp)}.values()
        if not latest:
            return
        vectors = np.stack([self._vector(entry.result.pooled) for entry in latest]).astype(np.float16)
        columns = {
            "id": [entry.result.id for entry in latest],
            "stamp": [entry.stamp for entry in latest],
            "result": [entry.result.to_json() for entry in latest],
            "thumbnail": [entry.thumbnail for entry in latest],
            "pooled": [entry.result.pooled for entry in latest],
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        }
        merge = self._table.merge_insert("id").when_not_matched_insert_all()
        merge.when_matched_update_all(where="source.stamp > target.stamp").execute(
            pa.table(columns, self._table.schema)
        )
        self._writes += 1
        if self._writes >= WRITES_A_TIDYING:
            self.tidy()

    def remove(self, ids: Collection[str]) -> None:
        for some in batches(ids, 1000):
            self._table.delete(col("id").isin(some))

    def tidy(self) -> None:
        """Merge small files, drop old versions, and take new rows into the indexes."""
        self._writes, rows = 0, self.store.count()
        if rows >= INDEXED_FROM:
            size = INDEXED_FROM * GROWTH ** int(math.log(rows / INDEXED_FROM, GROWTH))
            names = [index.name for index in self._table.list_indices()]
            if (name := f"vectors_{size}") not in names:
                index = IvfRq(
                    "dot", num_partitions=math.isqrt(size) // 2, num_bits=1, sample_rate=64, max_iterations=10
                )
                self._table.create_index("vector", config=index, name=name)
                self._table.create_index("id", config=BTree(), name="ids")
            for old in set(names) - {name, "ids"}:
                self._table.drop_index(old)
        self._table.optimize(cleanup_older_than=OLD_VERSIONS)

    def _vector(self, packed: bytes) -> np.ndarray:
        if not packed:  # a blank image, which matches nothing
            return np.zeros(self._table.schema.field("vector").type.list_size)
        if self.store.manifest.joint and isinstance(space := self.store.space, JointSpace):
            return space.embedder.image(Features.unpack(packed))
        return Features.unpack(packed).direction()
