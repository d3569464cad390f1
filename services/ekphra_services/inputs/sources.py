"""Fetching the images that requests name: from S3, HTTP or a path, and only under allowed prefixes."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import unquote, urljoin

import urllib3

from ekphra.images.decode import check_length, read_file, read_stream
from ekphra.images.paths import has_image_suffix
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request
from ekphra.schema.results import Result
from ekphra.system.files import replacing
from ekphra_services.wire import Reference

FETCH_THREADS = 16
MAX_REDIRECTS = 5
TIMEOUT = 20  # seconds of silence

# S3 gives these for our own bad credentials, clock or region. The request isn't at fault, so it waits.
OUR_S3_FAULTS = frozenset(
    """ExpiredToken InvalidAccessKeyId InvalidToken SignatureDoesNotMatch TokenRefreshRequired RequestTimeTooSkewed
    RequestTimeout AuthorizationHeaderMalformed""".split()  # noqa: SIM905
)


def locate(uri: str) -> tuple[str, ...]:
    """A URI's scheme, its host or bucket, and its path's parts: all that an allowed prefix is compared with."""
    scheme, separator, rest = uri.partition("://")
    scheme = scheme.lower() if separator else "file"
    if scheme == "file":
        return (scheme, *Path(os.path.realpath(unquote(rest) if separator else uri)).parts)
    if scheme == "s3":
        host, *parts = rest.split("/")
    elif scheme in ("http", "https"):
        url = urllib3.util.parse_url(uri)  # the very parser that the request will go through
        host, parts = f"{url.host}:{url.port or (80 if scheme == 'http' else 443)}", (url.path or "").split("/")[1:]
    else:
        raise ValueError(f"the scheme {scheme[:20]!r} isn't s3, http, https or file")
    # Servers decode, twice at times, and some read a backslash as a slash or cut a part at its semicolon.
    if any(step.partition(";")[0] == ".." for step in unquote(unquote("/".join(parts))).replace("\\", "/").split("/")):
        raise ValueError("the path climbs with ..")
    return (scheme, host, *parts)


class Sources:
    def __init__(self, allowed: Sequence[str] = ()) -> None:
        self._allowed = [locate(prefix.rstrip("/") or "/") for prefix in allowed]
        self._http = urllib3.PoolManager(maxsize=FETCH_THREADS, retries=False, timeout=TIMEOUT)
        self._s3_client: Any = None
        self._making_client = threading.Lock()

    def resolve(self, reference: Reference) -> Request | Result:
        try:
            return Request(self.fetch(reference.uri), **reference.ticket())
        except ImageError as error:
            return reference.fail(error.code, error.message)

    def check(self, uri: str) -> tuple[str, ...]:
        try:
            place = locate(uri)
        except ValueError as error:
            reason = "it is malformed" if isinstance(error, urllib3.exceptions.HTTPError) else error
            raise ImageError(ErrorCode.INVALID_REQUEST, f"the URI can't be used: {reason}") from error
        if not any(place[: len(prefix)] == prefix for prefix in self._allowed):
            raise ImageError(ErrorCode.FORBIDDEN, "the URI, or where it redirects, isn't under a prefix of --allow-uri")
        return place

    def fetch(self, uri: str) -> bytes:
        """Errors never quote the URI, which may hold a signature."""
        scheme, *parts = self.check(uri)
        if scheme == "s3":
            return self._fetch_s3(parts[0], "/".join(parts[1:]))
        if scheme != "file":
            return self._fetch_http(uri)
        path = Path(*parts)
        if not os.path.isfile(path):  # noqa: PTH113  (unlike Path's, it answers for any name)
            raise ImageError(ErrorCode.NOT_FOUND, "no such file")
        if not os.access(path, os.R_OK):
            raise ImageError(ErrorCode.FORBIDDEN, "the file's permissions forbid reading it")
        return read_file(path)

    def list_images(self, uri: str) -> Iterator[str]:
        """The object that an s3:// URI names, or else the images under it."""
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = uri.removeprefix("s3://").partition("/")
        if has_image_suffix(key):
            yield uri
            return
        prefix = f"{key.rstrip('/')}/" if key else ""
        try:
            for page in self._s3().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                keys = (entry["Key"] for entry in page.get("Contents", ()))
                yield from (f"s3://{bucket}/{key}" for key in keys if has_image_suffix(key))
        except (BotoCoreError, ClientError) as error:
            raise ValueError(f"{uri} can't be listed: {error}") from error

    def store(self, prefix: str, data: bytes) -> str:
        """Keep the bytes under an s3:// prefix or in a folder, and return their URI."""
        from botocore.exceptions import BotoCoreError, ClientError

        scheme, *parts = locate(f"{prefix.rstrip('/')}/{hashlib.sha256(data).hexdigest()}")
        try:
            if scheme == "s3":
                self._s3().put_object(Bucket=parts[0], Key="/".join(parts[1:]), Body=data)
                return f"s3://{'/'.join(parts)}"
            with replacing(Path(*parts)) as partial:
                partial.write_bytes(data)
            return str(Path(*parts))
        except (BotoCoreError, ClientError, OSError) as error:
            raise ImageError(ErrorCode.UNAVAILABLE, f"the image can't be spilled: {error}") from error

    def _fetch_http(self, uri: str) -> bytes:
        for _ in range(1 + MAX_REDIRECTS):
            try:
                with self._http.request("GET", uri, preload_content=False, redirect=False) as response:
                    if not (location := response.get_redirect_location()):
                        _check_status(response.status)
                        check_length(getattr(response, "length_remaining", None) or 1)
                        return read_stream(cast(BinaryIO, response))
            except urllib3.exceptions.DecodeError as error:
                raise ImageError(ErrorCode.CORRUPT_IMAGE, "the response's compression is damaged") from error
            except urllib3.exceptions.HTTPError as error:
                raise ImageError(ErrorCode.UNAVAILABLE, f"the source is unreachable: {type(error).__name__}") from error
            try:
                uri = urljoin(uri, location)
            except ValueError as error:
                raise ImageError(ErrorCode.NOT_FOUND, "the source's redirect is malformed") from error
            if not self.check(uri)[0].startswith("http"):
                raise ImageError(ErrorCode.FORBIDDEN, "the source redirects away from HTTP")
        raise ImageError(ErrorCode.NOT_FOUND, "the source redirects in circles")

    def _fetch_s3(self, bucket: str, key: str) -> bytes:
        from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

        try:
            reply = self._s3().get_object(Bucket=bucket, Key=key)
            with reply["Body"]:
                check_length(reply["ContentLength"])
                return reply["Body"].read()
        except ParamValidationError as error:
            raise ImageError(ErrorCode.INVALID_REQUEST, "the URI names no object") from error
        except ClientError as error:
            if (cause := error.response["Error"]["Code"]) not in OUR_S3_FAULTS:
                _check_status(error.response["ResponseMetadata"]["HTTPStatusCode"])
            raise ImageError(ErrorCode.UNAVAILABLE, f"the object store answered {cause}") from error
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise ImageError(
                ErrorCode.UNAVAILABLE, f"the object store can't be used: {type(error).__name__}"
            ) from error

    def _s3(self) -> Any:
        import boto3
        from botocore.config import Config

        with self._making_client:
            if self._s3_client is None:
                timeouts = {"connect_timeout": TIMEOUT, "read_timeout": TIMEOUT}
                config = Config(max_pool_connections=FETCH_THREADS, retries={"total_max_attempts": 2}, **timeouts)
                self._s3_client = boto3.Session().client("s3", config=config)
            return self._s3_client


def _check_status(status: int) -> None:
    if status in (408, 425, 429) or status >= 500:
        raise ImageError(ErrorCode.UNAVAILABLE, f"the source answered {status}")
    if status != 200:
        raise ImageError(
            ErrorCode.FORBIDDEN if status in (401, 403) else ErrorCode.NOT_FOUND, f"the source answered {status}"
        )
