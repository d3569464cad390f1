"""The files that hold a data set, which read alike on a disk and in an object store."""

import io
import os
import posixpath
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, Generic, Protocol, TypeVar

from ekphra.datasets.entry import Entry, Place, file_stamp, is_remote
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode, ImageError

Block = TypeVar("Block", bound=Sized)

BLOCK = 4 * 2**20  # bytes of one request to an object store
CACHED_BLOCKS = 32
RECENT_BYTES = 32 * 2**20
WHOLE_FILE = "whole file"  # the part that fails when a file can't be opened at all


class Remote(Protocol):
    """Object stores and web servers, which the library leaves to its caller. It pickles, and raises `ImageError`."""

    def fetch(self, uri: str) -> bytes:
        """An image, within the limit on its size."""

    def read(self, file: "File", start: int, length: int) -> bytes: ...

    def find(self, uri: str) -> "File": ...

    def walk(self, prefix: str) -> "Iterator[File]":
        """In the order of their names."""


@dataclass(frozen=True)
class File:
    name: str  # as the user would write it
    origin: str
    stamp: str
    size: int = 0  # of a remote one
    remote: Remote | None = field(default=None, compare=False)

    @classmethod
    def named(cls, name: str, remote: Remote | None) -> "File":
        if is_remote(name):
            return required(remote).find(name)
        return cls(name, Place.of_file(name).origin, file_stamp(name))

    def open(self) -> BinaryIO:
        return io.BufferedReader(_RemoteStream(self)) if self.remote else open(self.origin, "rb")

    def read(self, start: int, length: int) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(length)

    def beside(self, name: str) -> str:
        """What a relative path in this file means. A remote file can't name a local one."""
        if self.remote:
            return f"{posixpath.dirname(self.origin.partition('?')[0])}/{name.removeprefix('./').lstrip('/')}"
        return os.path.join(os.path.dirname(self.name), name)

    def id_of(self, part: str) -> str:
        return path_id(f"{self.name}/{part}" if part else self.name)

    def failure(self, part: str, message: str, code: ErrorCode = ErrorCode.CORRUPT_IMAGE) -> Entry:
        return Entry.failed(self.id_of(part), Place(self.origin, part or WHOLE_FILE), self.stamp, code, message)


def required(remote: Remote | None) -> Remote:
    if not remote:
        raise ImageError(ErrorCode.FORBIDDEN, "URLs and object stores can't be read here")
    return remote


def as_image_error(error: Exception, what: str) -> ImageError:
    """Readers of archives and tables raise nearly every type on damaged data."""
    if isinstance(error, ImageError):
        return error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return ImageError(ErrorCode.NOT_FOUND, "no such file")
    if isinstance(error, OSError) and error.errno:
        return ImageError(ErrorCode.UNREADABLE, f"the file can't be read: {error.strerror}")
    return ImageError(ErrorCode.CORRUPT_IMAGE, f"{what} is damaged: {str(error).strip() or type(error).__name__}")


class Cursor(Generic[Block]):
    """Indexes blocks that can only be decoded in order, for threads that ask for them nearly in order.

    It keeps the latest ones, and starts again for an earlier one.
    """

    def __init__(self, start: Callable[[], Iterator[Block]], weigh: Callable[[Block], int] = len) -> None:
        self._start, self._weigh, self._lock = start, weigh, threading.Lock()
        self._restart()

    def __getitem__(self, index: int) -> Block:
        with self._lock:
            if index < self._first:
                self._restart()
            while index >= self._first + len(self._recent):
                self._advance()
            return self._recent[index - self._first]

    def _restart(self) -> None:
        self._blocks, self._recent = self._start(), deque[Block]()
        self._first, self._held, self._damage = 0, 0, ""

    def _advance(self) -> None:
        if self._damage:
            raise ImageError(ErrorCode.CORRUPT_IMAGE, self._damage)
        try:
            self._recent.append(next(self._blocks))
        except StopIteration:
            raise ImageError(ErrorCode.CORRUPT_IMAGE, "the file is cut off before the image's end") from None
        except Exception as error:
            if (failure := as_image_error(error, "the file")).code == ErrorCode.CORRUPT_IMAGE:
                self._damage = failure.message
            else:  # it may pass
                self._restart()
            raise failure from error
        self._held += self._weigh(self._recent[-1])
        while self._held > RECENT_BYTES and len(self._recent) > 2:
            self._held -= self._weigh(self._recent.popleft())
            self._first += 1


class _RemoteStream(io.RawIOBase):
    """All streams share their blocks, so that listing a shard and loading its images download it once."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._file.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size:
            return 0
        index, start = divmod(self._position, BLOCK)
        part = _remote_block(self._file, index).read()[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


class _RemoteBlock:
    def __init__(self, file: File, index: int) -> None:
        self._file, self._start, self._data, self._lock = file, index * BLOCK, b"", threading.Lock()

    def read(self) -> memoryview:
        with self._lock:
            length = min(BLOCK, self._file.size - self._start)
            self._data = self._data or required(self._file.remote).read(self._file, self._start, length)
            return memoryview(self._data)


_remote_block = lru_cache(CACHED_BLOCKS)(_RemoteBlock)
