"""A store as the output of `ekphra index`."""

import contextlib
import os
import time
from collections.abc import Sequence

from ekphra.images.decode import small_jpeg
from ekphra.images.paths import path_id
from ekphra.schema.errors import ImageError
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Output
from ekphra_services.store.writer import Entry, Writer

THUMBNAIL_SIDE = 160
WRITE_SECONDS = 10  # a kill loses this much work at most


class StoreOutput(Output):
    def __init__(self, writer: Writer) -> None:
        self._writer, self._unmet = writer, writer.stamps()
        self._started: dict[str, tuple[str, int]] = {}
        self._waiting, self._written = list[Entry](), time.monotonic()

    def wants(self, path: str) -> bool:
        stamp, changed = self._unmet.pop(path_id(path), None), 0
        with contextlib.suppress(OSError):  # an object in S3 is indexed once
            status = os.stat(path)  # noqa: PTH116
            changed = max(status.st_mtime_ns, status.st_ctime_ns)  # a file that is moved in keeps its old mtime
        if wanted := stamp is None or changed > stamp:
            self._started[path_id(path)] = path, max(time.time_ns(), changed)
        return wanted

    def write(self, result: Result) -> Result:
        path, stamp = self._started.pop(result.id, ("", time.time_ns()))
        if not result.error:
            self._waiting.append(Entry(result, stamp, _thumbnail(path)))
        if time.monotonic() - self._written > WRITE_SECONDS:
            self._flush()
        return result

    def prune(self, paths: Sequence[str]) -> int:
        """After a whole run: remove what it didn't meet under these folders and prefixes."""
        starts = tuple(path_id(path).rstrip("/" + os.sep) + ("/" if "://" in path else os.sep) for path in paths)
        self._writer.remove(gone := [name for name in self._unmet if name.startswith(starts)])
        return len(gone)

    def __exit__(self, *exception: object) -> None:
        self._flush()
        if not any(exception):
            self._writer.tidy()

    def _flush(self) -> None:
        self._writer.write(self._waiting)
        self._waiting, self._written = [], time.monotonic()


def _thumbnail(path: str) -> bytes:
    try:
        return small_jpeg(path, THUMBNAIL_SIDE, quality=70) if os.path.isfile(path) else b""  # noqa: PTH113
    except ImageError:
        return b""
