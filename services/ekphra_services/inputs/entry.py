"""One image of a job, as a reader lists it and an output remembers it."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ekphra.images.decode import read_file
from ekphra.images.paths import path_id
from ekphra.schema.errors import ImageError


class Place(NamedTuple):
    """Where an image really is, however the user spelled the way to it. A job has one entry for each place."""

    origin: str  # the absolute path, s3:// URI or URL of the image, or of the archive or table that holds its bytes
    part: str = ""  # its member or row in there
    row: str = ""  # tells apart the rows of a table that name the same image

    @classmethod
    def of_file(cls, path: str) -> "Place":
        """Links to folders are resolved. A link to a file is a place of its own, as it has its own name and sidecar."""
        folder, name = os.path.split(path)
        return cls(os.path.join(os.path.realpath(folder), name))  # noqa: PTH118

    @property
    def is_file(self) -> bool:
        return os.path.isabs(self.origin) and not self.part  # noqa: PTH117


@dataclass(frozen=True)
class Entry:
    """Listing reads no image, so finished ones cost little. An entry pickles, so that a worker may load it."""

    id: str  # as results show it
    place: Place
    stamp: str  # differs whenever the bytes may: a file's times, an object's ETag. Empty if there is no telling.
    load: Callable[[], bytes] = field(repr=False, compare=False)  # on any thread, at any time; or `ImageError`
    columns: Mapping[str, Any] = field(default_factory=dict)  # the user's other columns, in their own types
    schema: Any = field(default=None, repr=False, compare=False)  # their Arrow schema, if the source has one

    @classmethod
    def of_file(cls, path: str) -> "Entry":
        return cls(path_id(path), Place.of_file(path), file_stamp(path), partial(_read, path))

    @property
    def metadata(self) -> dict[str, str]:
        """The columns as a result gives them: as text, and without the empty ones."""
        return {name: _as_text(value) for name, value in self.columns.items() if value is not None}


@dataclass(frozen=True)
class Loaded:
    entry: Entry
    image: bytes | ImageError = field(repr=False)
    digest: str = ""  # of the bytes: it says whether an image with a new stamp has really changed

    @classmethod
    def of(cls, entry: Entry) -> "Loaded":
        try:
            image = entry.load()
        except ImageError as error:
            return cls(entry, error)
        return cls(entry, image, hashlib.sha256(image).hexdigest()[:24])


def file_stamp(path: str) -> str:
    """The change time and the inode show a file that was copied or moved in with an old modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _read(path: str) -> bytes:
    return read_file(Path(path))


def _as_text(value: Any) -> str:
    plain = msgspec.to_builtins(value, str_keys=True, enc_hook=str)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
