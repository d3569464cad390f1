"""The feature cache: each image goes through the frozen encoder once, whatever run or data set names it."""

import hashlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ekphra.models.config import EncoderConfig
from ekphra.schema.features import Features
from ekphra.system.files import cache_folder, digest, replacing

FORMAT = 1  # raise it when the reader, the encoder's graph or the record changes
SHARD_SIZE = 256


def content_key(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:32].encode()


class FeatureCache:
    """A folder of memory-mapped shards. A shard appears whole or not at all, so writers need no lock."""

    def __init__(self, encoder: EncoderConfig, precision: str) -> None:
        tokens = 1 + encoder.grid**2
        self._record = np.dtype([("key", "S32"), ("scales", "<f4", tokens), ("values", "i1", (tokens, encoder.width))])
        self._folder = cache_folder("features", digest(FORMAT, encoder, precision))
        self._index: dict[bytes, tuple[np.ndarray, int]] = {}
        self._opened: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        """Take in what other processes have written."""
        for path in sorted(set(self._folder.glob("*.npy")) - self._opened):
            self._open(path)

    def __contains__(self, key: bytes) -> bool:
        return key in self._index

    def __getitem__(self, key: bytes) -> Features:
        shard, row = self._index[key]
        return Features(shard["values"][row], shard["scales"][row])

    def add(self, entries: Sequence[tuple[bytes, Features]]) -> None:
        shard = np.array([(key, features.scales, features.values) for key, features in entries], self._record)
        path = self._folder / f"{uuid.uuid4().hex}.npy"
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, shard)
        self._open(path)

    def _open(self, path: Path) -> None:
        self._opened.add(path)
        shard = np.asarray(np.load(path, mmap_mode="r"))
        self._index.update((key, (shard, row)) for row, key in enumerate(shard["key"].tolist()))
