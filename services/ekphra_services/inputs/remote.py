"""Data sets in S3 and on the web, for the library's readers."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

from ekphra.datasets.files import File
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra_services.engine.failures import COMMAND_LINE, PARKED, Schedule
from ekphra_services.inputs.prefetch import fetch_one
from ekphra_services.inputs.s3 import S3

log = logging.getLogger(__name__)


def schedule_for(uri: str) -> Schedule:
    """An object store's outage is waited out for longer than one web server's."""
    return PARKED if _in_s3(uri) else COMMAND_LINE


class Network:
    """The user named every URI that it is given, so none is checked against allowed prefixes."""

    def __init__(self) -> None:
        self._reached = False  # until then a failure is likely a wrong setting, and is reported at once

    def fetch(self, uri: str) -> bytes:
        return fetch_one(uri, schedule_for(uri))

    def find(self, uri: str) -> File:
        if not _in_s3(uri):
            return File(uri, uri, hashlib.sha256(data := _download(uri)).hexdigest()[:24], len(data), self)
        head = self._call(lambda client: client.head_object(**_address(uri)))
        return self._file(uri, head["ETag"], head["ContentLength"])

    def walk(self, prefix: str) -> Iterator[File]:
        bucket, key = _address(prefix).values()
        request = {"Bucket": bucket, "Prefix": key}
        while True:
            try:
                page = self._call(lambda client: client.list_objects_v2(**request))
            except ImageError as error:
                raise ValueError(f"{prefix} can't be listed: {error.__cause__}") from error
            for one in page.get("Contents", ()):
                yield self._file(f"s3://{bucket}/{one['Key']}", one["ETag"], one["Size"])
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, file: File, start: int, length: int) -> bytes:
        if not _in_s3(file.origin):
            return _download(file.origin)[start : start + length]
        return self._call(partial(_read_range, file, start, length))

    def _file(self, uri: str, tag: str, size: int) -> File:
        return File(uri, uri, _stamp(tag, size), size, self)

    def _call(self, action: Callable[[Any], Any]) -> Any:
        s3, began = _s3(os.getpid()), time.monotonic()
        while True:
            try:
                with s3.errors():
                    outcome = action(s3.client())
                self._reached = True
                return outcome
            except ImageError as error:
                delay = PARKED.delay(time.monotonic() - began, error.retry_after)
                if delay is None or not (self._reached and error.code.retryable):
                    raise
                log.warning("Waiting for the source: %s", error)
                time.sleep(delay)


def _read_range(file: File, start: int, length: int, client: Any) -> bytes:
    reply = client.get_object(**_address(file.origin), Range=f"bytes={start}-{start + length - 1}")
    with reply["Body"]:
        if _stamp(reply["ETag"], file.size) != file.stamp:
            raise ImageError(ErrorCode.NOT_FOUND, "the object was replaced while it was being read")
        return reply["Body"].read()


def _stamp(tag: str, size: int) -> str:
    return "{}:{}".format(size, tag.strip('"'))


def _in_s3(uri: str) -> bool:
    return uri[:5].lower() == "s3://"


def _address(uri: str) -> dict[str, str]:
    bucket, _, key = uri[len("s3://") :].partition("/")
    return {"Bucket": bucket, "Key": key}


_download = lru_cache(maxsize=2)(fetch_one)  # a web server needn't answer ranges, so its file is taken whole


@cache
def _s3(process: int) -> S3:
    """A fork can't share its parent's connections."""
    return S3()
