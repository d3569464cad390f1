"""One encoder's vectors with their results: a LanceDB table. Each write is whole or absent."""

import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ekphra.images.decode import read_pixels
from ekphra.runtimes import Graph, select_runtime
from ekphra.schema.features import Features, Floats
from ekphra.schema.items import Source
from ekphra.schema.results import DIGITS, Hit, Result
from ekphra.stages.encoder import encode
from ekphra.system.extras import require_extra
from ekphra_services.store.manifest import Manifest
from ekphra_services.store.space import JointSpace, TowerSpace

PROBES = 48  # of the index's partitions
SHORTLIST = 15
REFINED = 10  # times as many of the index's best guesses are scored exactly

FIRST_COLUMNS = {"id": pa.string(), "stamp": pa.int64(), "result": pa.string(), "thumbnail": pa.binary()}
LATER_COLUMNS = dict.fromkeys(["key", "place", "image_stamp", "digest", "original"], pa.string())  # of format 2


class Collection:
    def __init__(self, folder: Path, manifest: Manifest, device: str) -> None:
        self.folder, self.manifest, self._device = folder, manifest, device
        self.table = connect(folder).open_table(manifest.table)
        self._space: TowerSpace | JointSpace | None = None
        self._encoder: Graph | None = None
        self._loading = threading.Lock()

    @classmethod
    def create(cls, folder: Path, manifest: Manifest, embedding: str | None, device: str) -> "Collection":
        """Or open what an earlier call began. It is no part of the store until its manifest is written."""
        encoder = manifest.encoder
        joint = JointSpace(embedding, encoder, device) if embedding else None
        if not joint and encoder.kind != "siglip":
            raise ValueError(f"{encoder.name} has no text tower: give --embedding a joint embedding for it")
        width = joint.embedder.model.config.size if joint else encoder.width
        vectors = {"pooled": pa.binary(), "vector": pa.list_(pa.float16(), width)}
        schema = pa.schema(FIRST_COLUMNS | vectors | LATER_COLUMNS)
        connect(folder).create_table(manifest.table, schema=schema, exist_ok=True)
        if joint:
            joint.embedder.model.save(folder / manifest.embedding)
        return cls(folder, manifest, device)

    @property
    def space(self) -> TowerSpace | JointSpace:
        encoder, device = self.manifest.encoder, self._device
        with self._loading:
            if not self._space:
                joint = self.folder / self.manifest.embedding if self.manifest.joint else None
                self._space = JointSpace(joint, encoder, device) if joint else TowerSpace(encoder, device)
            return self._space

    def count(self) -> int:
        return self.table.count_rows()

    def rows(self, columns: Sequence[str], where: Any = None) -> Iterator[dict[str, Any]]:
        """A column that the table lacks is null."""
        query = self.table.search().select([name for name in columns if name in self.table.schema.names]).limit(None)
        for batch in (query if where is None else query.where(where)).to_batches(1000):
            yield from (dict.fromkeys(columns) | row for row in batch.to_pylist())

    def vector(self, pooled: bytes) -> np.ndarray:
        if not pooled:  # a blank image, which matches nothing
            return np.zeros(self.table.schema.field("vector").type.list_size)
        if self.manifest.joint and isinstance(space := self.space, JointSpace):
            return space.embedder.image(Features.unpack(pooled))
        return Features.unpack(pooled).direction()

    def picture_vector(self, picture: Source) -> Floats:
        """By the store's own encoder, whatever the default model's is."""
        pixels, runtime = read_pixels(picture, self.manifest.encoder.side), select_runtime(self._device)
        with self._loading:
            self._encoder = self._encoder or runtime.encoder(self.manifest.encoder)
        return self.vector(encode(self._encoder, [pixels], runtime)[0].pack())

    def nearest(self, vector: Floats, count: int, text: str = "") -> list[Hit]:
        """With the vector's `text`, the space has a second look at the nearest."""
        query = self.table.search(vector).distance_type("dot").nprobes(PROBES).refine_factor(REFINED)
        rows = query.select(["result", "thumbnail", "pooled", "_distance"]).limit(max(count, SHORTLIST)).to_list()
        scores = np.array([1 - row["_distance"] for row in rows])
        results = [Result.from_json(row["result"]) for row in rows]
        if text:
            seen = [number for number, row in enumerate(rows) if row["pooled"]]
            scores[seen] += self.space.amend(text, [(results[n], Features.unpack(rows[n]["pooled"])) for n in seen])
        return [
            Hit(results[best], round(float(scores[best]), DIGITS), rows[best]["thumbnail"])
            for best in np.argsort(-scores, kind="stable")[:count]
        ]


def connect(folder: Path) -> Any:
    require_extra("search", "A store")
    import lancedb

    return lancedb.connect(folder.resolve(), read_consistency_interval=timedelta(0))


def one_of(column: str, values: Sequence[str]) -> Any:
    """A condition in which the values stay text."""
    from lancedb.expr import col

    return col(column).isin(list(values))
