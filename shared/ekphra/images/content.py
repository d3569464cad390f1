"""What can be told of a picture with no network."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

BLANK_RANGE = 8  # of 255: leaves room for sensor noise and compression ripple
WHITE = 243


def is_blank(pixels: Pixels) -> bool:
    return all(np.ptp(pixels[..., channel]) <= BLANK_RANGE for channel in range(3))


def is_on_white(pixels: Pixels) -> bool:
    """As in a catalogue: nearly all of the edge is pure white, which snow and sky seldom are. A frame isn't enough."""
    white: np.ndarray = np.minimum.reduce([pixels[::2, ::2, channel] for channel in range(3)]) >= WHITE
    rows, columns = np.flatnonzero(~white.all(axis=1)), np.flatnonzero(~white.all(axis=0))
    if not len(rows) or np.mean([white[0], white[-1], white[:, 0], white[:, -1]]) < 0.8:
        return False
    return bool(white[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].mean() > 0.05)
