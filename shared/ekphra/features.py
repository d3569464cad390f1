"""An image's encoder output at wire precision, which is what every later stage and the trainer see."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Features:
    """The pooled vector, then a square grid in reading order: 8 bits a value and one scale a token."""

    values: NDArray[np.int8]  # (tokens, width)
    scales: Floats  # (tokens,)

    @classmethod
    def round(cls, tokens: Floats) -> "Features":
        scales = np.maximum(np.abs(tokens).max(axis=1), np.float32(1e-6)) / np.float32(127)
        return cls(np.rint(tokens / scales[:, None]).astype(np.int8), scales)

    @classmethod
    def unpack(cls, packed: bytes) -> "Features":
        return cls(np.frombuffer(packed, np.int8, offset=4)[None], np.frombuffer(packed, "<f4", 1))

    def pack(self) -> bytes:
        """The pooled vector alone: its scale, then its values."""
        return self.scales[:1].astype("<f4").tobytes() + self.values[0].tobytes()

    def tokens(self) -> Floats:
        return self.values * self.scales[:, None]

    def coarse(self) -> "Features":
        """Average each 2x2 cells, which is all the detail that the stages after the detector use."""
        tokens = self.tokens()
        half = math.isqrt(len(tokens) - 1) // 2
        rows = tokens[1:].reshape(half, 2, half, 2, tokens.shape[1])
        cells = (rows[:, 0, :, 0] + rows[:, 0, :, 1] + rows[:, 1, :, 0] + rows[:, 1, :, 1]) / np.float32(4)
        return Features.round(np.concatenate([tokens[:1], cells.reshape(half * half, tokens.shape[1])]))

    def direction(self) -> Floats:
        """The pooled vector at unit length, to compare with the text tower's."""
        pooled = self.values[0].astype(np.float32)
        return pooled / (np.linalg.norm(pooled) or np.float32(1))

    def pooled(self) -> "Features":
        return Features(self.values[:1], self.scales[:1])


NO_FEATURES = Features.round(np.zeros((1, 1), np.float32))  # what a model with no encoder passes on
