"""What each format's reader is asked for, and what it gives."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from ekphra.images.hdr import Hdr


class Size(NamedTuple):
    side: int
    square: bool = True  # or else the image keeps its shape, within that square

    def is_served_by(self, size: tuple[int, int]) -> bool:
        """Whether a picture of that size needs no enlarging."""
        return (min if self.square else max)(size) >= self.side


class Opened(NamedTuple):
    """An image whose header has been read and found within the limits."""

    size: tuple[int, int]  # of what `decode` gives
    decode: Callable[[], Image.Image]
    reduced: bool = False  # that is a draft or a preview, and the file has more pixels
    held: int = 0  # pixels that the decoder holds, if they are more
    orientation: int = 0  # as EXIF numbers it, if the decoded image's own EXIF isn't to be asked
    hdr: Hdr | None = None
