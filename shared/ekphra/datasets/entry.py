"""One image of a job, as a reader lists it and an output remembers it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ekphra.images.limits import read_file
from ekphra.images.paths import path_id
from ekphra.schema.errors import ErrorCode, ImageError


class Place(NamedTuple):
    """Where an image really is, however the user spelled the way to it. A job has one entry for each place."""

    origin: str  # the absolute path, s3:// URI or URL of the image, or of the archive or table that holds its bytes
    part: str = ""  # its member or row in there
    row: str = ""  # tells apart rows that name the same image; or the column, in a table that holds its images

    @classmethod
    def of_file(cls, path: str) -> "Place":
        """Links to folders are resolved. A link to a file is a place of its own, as it has its own name and sidecar."""
        folder, name = os.path.split(path)
        return cls(os.path.join(os.path.realpath(folder), name))

    @property
    def is_file(self) -> bool:
        return os.path.isabs(self.origin) and not self.part

    @property
    def is_uri(self) -> bool:
        """Whether the image is a whole object, or all that a URL gives."""
        return is_remote(self.origin) and not self.part


@dataclass(frozen=True)
class Entry:
    """Listing reads no image, so finished ones cost little. An entry pickles, so that a worker may load it."""

    id: str  # as results show it
    place: Place
    stamp: str  # differs whenever the bytes may: a file's times, an object's ETag. Empty if there is no telling.
    load: Callable[[], bytes] = field(repr=False, compare=False)  # on any thread, at any time; or `ImageError`
    columns: Mapping[str, Any] = field(default_factory=dict)  # the user's columns, in their own types
    schema: Any = field(default=None, repr=False, compare=False)  # their Arrow schema, if the source has one
    keys: tuple[str, ...] = ()  # the columns that gave the id and named the image

    @classmethod
    def of_file(cls, path: str) -> "Entry":
        return cls(path_id(path), Place.of_file(path), file_stamp(path), partial(read_file, Path(path)))

    @classmethod
    def failed(cls, id: str, place: Place, stamp: str, code: ErrorCode, message: str) -> "Entry":
        """A damaged row or the lost end of a shard, which gets its error as any image does."""
        return cls(id, place, stamp, partial(_fail, code, message))

    @property
    def metadata(self) -> dict[str, str]:
        """The other columns as a result gives them: as text, and without those that are null or binary."""
        cells = ((name, value) for name, value in self.columns.items() if name not in self.keys)
        return {name: as_text(value) for name, value in cells if value is not None and not _is_binary(value)}


def is_remote(name: str) -> bool:
    return name[:8].lower().startswith(("s3://", "http://", "https://"))


def file_stamp(path: str) -> str:
    """The change time and the inode show a file that was copied or moved in with an old modification time."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def as_text(value: Any) -> str:
    """Text stays as it is, dates take the ISO form, and anything else is written as JSON."""
    if isinstance(value, str):
        return value
    plain = msgspec.to_builtins(value, str_keys=True, enc_hook=str)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def _is_binary(value: Any) -> bool:
    return isinstance(value.get("bytes") if isinstance(value, dict) else value, bytes)


def _fail(code: ErrorCode, message: str) -> bytes:
    raise ImageError(code, message)
