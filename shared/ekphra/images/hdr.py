"""Tone mapping: a PQ or HLG picture (ITU-R BT.2100) as an ordinary screen would show it."""

from typing import NamedTuple

import numpy as np

from ekphra.images.content import Pixels

PQ, HLG = 16, 18  # transfer functions, as ITU-T H.273 numbers them
PAPER_WHITE = 203  # nits, by BT.2408
KNEE = 0.5  # of white: brighter light is compressed, and darker is kept as it is
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
TO_SRGB = {  # by H.273's number for the primaries
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}


class Hdr(NamedTuple):
    primaries: int
    transfer: int

    @classmethod
    def of(cls, primaries: int, transfer: int) -> "Hdr | None":
        return cls(primaries, transfer) if transfer in (PQ, HLG) else None


def tone_mapped(pixels: Pixels, hdr: Hdr) -> Pixels:
    """Paper white stays white, unless there are brighter highlights: these get up to half of the range."""
    nits = (_pq_nits if hdr.transfer == PQ else _hlg_nits)(pixels.astype(np.float32) / 255)
    light = (nits @ np.array(TO_SRGB.get(hdr.primaries, np.eye(3)), np.float32).T).clip(min=0) / PAPER_WHITE
    peak = max(float(np.quantile(light.max(axis=2), 0.99)), 1)
    white = min(peak, 1 / KNEE)
    light, top = light / white, (peak / white - KNEE) / (1 - KNEE)
    over = (light - KNEE).clip(min=0) / (1 - KNEE)
    light = (np.minimum(light, KNEE) + (1 - KNEE) * over * (1 + over / top**2) / (1 + over)).clip(max=1)  # Reinhard's
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (encoded * 255).round().astype(np.uint8)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """On the reference display of 1,000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2 * scene
