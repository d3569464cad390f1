"""Which frame stands for an animation."""

import contextlib
from itertools import islice

import numpy as np
from PIL import Image, ImageSequence

FAINT = 32  # of 255: a frame with less contrast shows nothing yet
MOST_FRAMES, MOST_PIXELS = 300, 50_000_000  # that are looked through


def telling_frame(image: Image.Image) -> Image.Image:
    """The first, unless it fades in: then, of the frames with nearly the most contrast, the one shown longest."""
    if not getattr(image, "is_animated", False) or _contrast(image) >= FAINT:
        return image
    frames, most = [], min(MOST_FRAMES, MOST_PIXELS // (image.width * image.height) + 1)
    with contextlib.suppress(OSError, EOFError):  # those before the damage will do
        for frame in islice(ImageSequence.Iterator(image), most):
            frames.append((_contrast(frame), frame.info.get("duration", 0)))
    best = max((contrast for contrast, _ in frames), default=0)
    clear = [index for index, (contrast, _) in enumerate(frames) if contrast >= max(0.9 * best, FAINT)]
    image.seek(max(clear, key=lambda index: frames[index][::-1], default=0))
    return image


def _contrast(frame: Image.Image) -> int:
    return int(np.ptp(frame.convert("RGBA").convert("RGBa").getextrema(), axis=1).max())
