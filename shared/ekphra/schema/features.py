"""The encoder's output at wire precision, which is what every later stage and the trainer see."""

import math
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Array = Any  # NumPy's, or torch's on any device


def namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


@dataclass(frozen=True)
class Features:
    """The pooled vector, then a square grid in reading order: 8 bits a value and one scale a token.

    They are one image's, or with a leading axis, a batch's.
    """

    values: Array  # (..., tokens, width)
    scales: Array  # (..., tokens)

    @classmethod
    def round(cls, tokens: Array) -> "Features":
        arrays = namespace(tokens)
        scales = arrays.amax(abs(tokens), -1).clip(min=1e-6) / 127
        return cls(arrays.asarray((tokens / scales[..., None]).round(), dtype=arrays.int8), scales)

    @classmethod
    def unpack(cls, packed: bytes) -> "Features":
        return cls(np.frombuffer(packed, np.int8, offset=4)[None], np.frombuffer(packed, "<f4", 1))

    def pack(self) -> bytes:
        """One image's pooled vector: its scale, then its values."""
        return self.scales[:1].astype("<f4").tobytes() + self.values[0].tobytes()

    @property
    def grid(self) -> int:
        """Cells a side."""
        return math.isqrt(self.scales.shape[-1] - 1)

    def tokens(self) -> Array:
        return self.values * self.scales[..., None]

    def reduced(self, grid: int) -> "Features":
        """With this grid: its own, half of that, or none."""
        return self if grid == self.grid else self.coarse() if grid else self.pooled()

    def coarse(self) -> "Features":
        """Average each 2x2 cells, which is all the detail that the stages after the detector use."""
        tokens, half = self.tokens(), self.grid // 2
        *batch, _, width = tokens.shape
        rows = tokens[..., 1:, :].reshape(*batch, half, 2, half, 2, width)
        cells: Array = sum(rows[..., down, :, across, :] for down in (0, 1) for across in (0, 1)) / 4
        parts = [tokens[..., :1, :], cells.reshape(*batch, half * half, width)]
        return Features.round(namespace(tokens).concatenate(parts, -2))

    def pooled(self) -> "Features":
        return Features(self.values[..., :1, :], self.scales[..., :1])

    def direction(self) -> Floats:
        """One image's pooled vector at unit length, to compare with the text tower's."""
        pooled = self.values[0].astype(np.float32)
        return pooled / (np.linalg.norm(pooled) or np.float32(1))


NO_FEATURES = Features.round(np.zeros((1, 1), np.float32))  # what a model with no encoder passes on
