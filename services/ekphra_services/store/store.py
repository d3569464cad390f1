"""A store: a folder with a LanceDB table of results and their vectors. Each write is whole or absent."""

import threading
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import lancedb
import msgspec
import numpy as np
import pyarrow as pa

from ekphra.models.config import EncoderConfig
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.features import Features, Floats
from ekphra.schema.results import DIGITS, Hit, Result
from ekphra.system.files import replacing
from ekphra_services.store.space import JointSpace, TowerSpace

FORMAT = 1
MANIFEST, EMBEDDING, TABLE = "store.json", "embedding", "images"
MAX_TEXT, MAX_HITS = 1000, 100
PROBES = 48  # of the index's partitions
SHORTLIST = 15
REFINED = 10  # times as many of the index's best guesses are scored exactly


@dataclass(frozen=True)
class Manifest:
    format: int
    id: str  # names the consumer group that fills it
    encoder: EncoderConfig
    joint: bool  # whether the vectors are those of the model in EMBEDDING, and not the encoder's own


class Store:
    """Any number of threads and processes may read while one writes."""

    def __init__(self, folder: str | Path, device: str = "auto") -> None:
        self.folder, self._device = Path(folder).resolve(), device
        try:
            stated = msgspec.json.decode((self.folder / MANIFEST).read_bytes(), type=dict)
            if stated.get("format") != FORMAT:
                raise ValueError(f"it has format {stated.get('format')}, and this release reads {FORMAT}")
            self.manifest = msgspec.convert(stated, Manifest)
            self.table = lancedb.connect(self.folder, read_consistency_interval=timedelta(0)).open_table(TABLE)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ValueError(f"{folder} isn't a store: make one with ekphra index") from error
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"the store {folder} can't be opened: {error}") from error
        self._space: TowerSpace | JointSpace | None = None
        self._loading = threading.Lock()

    @staticmethod
    def create(folder: Path, encoder: EncoderConfig, joint: JointSpace | None) -> None:
        """The manifest comes last, so a folder without one holds nothing yet."""
        if not joint and encoder.name.startswith("timm/"):
            raise ValueError(f"{encoder.name} has no text tower: give --embedding a joint embedding for it")
        width = joint.embedder.model.config.size if joint else encoder.width
        columns = {"id": pa.string(), "stamp": pa.int64(), "result": pa.string(), "thumbnail": pa.binary()}
        schema = pa.schema(columns | {"pooled": pa.binary(), "vector": pa.list_(pa.float16(), width)})
        lancedb.connect(folder.resolve()).create_table(TABLE, schema=schema, exist_ok=True)
        if joint:
            joint.embedder.model.save(folder / EMBEDDING)
        with replacing(folder / MANIFEST) as partial:
            partial.write_bytes(msgspec.json.encode(Manifest(FORMAT, uuid.uuid4().hex[:12], encoder, bool(joint))))

    @property
    def space(self) -> TowerSpace | JointSpace:
        encoder, device = self.manifest.encoder, self._device
        with self._loading:
            if not self._space:
                joint = self.manifest.joint
                self._space = (
                    JointSpace(self.folder / EMBEDDING, encoder, device) if joint else TowerSpace(encoder, device)
                )
            return self._space

    def count(self) -> int:
        return self.table.count_rows()

    def search(self, text: str, count: int = 10) -> list[Hit]:
        """Best first, or `ImageError`."""
        if not (len(text) <= MAX_TEXT and any(map(str.isalnum, text)) and 1 <= count <= MAX_HITS):
            message = f"a search takes words, {MAX_TEXT} characters at most, and gives 1 to {MAX_HITS} hits"
            raise ImageError(ErrorCode.INVALID_REQUEST, message)
        space = self.space
        try:
            return self.nearest(space.text(text), count, text)
        except ValueError as error:  # a joint embedding may know none of the words
            raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error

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
