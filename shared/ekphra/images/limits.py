"""How large an image may be, and reading no more than that."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ekphra.schema.errors import ErrorCode, ImageError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 250_000_000


class PixelBudget:
    """Bounds the pixels that all threads hold decoded at once."""

    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._queue = threading.Lock()  # held while waiting, so that small images can't starve a large one
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, pixels: int) -> Iterator[None]:
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify()


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_length(size or 1)  # a pipe reports no size
            return file.read(size) if size else read_stream(file)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ImageError(ErrorCode.NOT_FOUND, "no such file") from error
    except OSError as error:
        raise ImageError(ErrorCode.UNREADABLE, f"the file can't be read: {error.strerror}") from error


def read_stream(stream: BinaryIO) -> bytes:
    """Read just enough of a stream to hold any allowed image, or to know that this one is too large."""
    return stream.read(MAX_BYTES + 1)


def check_length(length: int) -> None:
    if length == 0:
        raise ImageError(ErrorCode.EMPTY, "the file is empty")
    if length > MAX_BYTES:
        raise ImageError(ErrorCode.TOO_LARGE, f"the file is over {MAX_BYTES // 2**20} MB")


def check_area(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(ErrorCode.EMPTY, "the image has no pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(ErrorCode.TOO_LARGE, f"the image is {width}x{height}, over {MAX_PIXELS // 10**6} megapixels")
