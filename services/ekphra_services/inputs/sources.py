"""Where images may come from: S3, HTTP or a path, and only under allowed prefixes."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import urllib3

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.system.files import replacing
from ekphra_services.inputs.s3 import S3


def locate(uri: str) -> tuple[str, ...]:
    """A URI's scheme, its host or bucket, and its path's parts: all that an allowed prefix is compared with."""
    scheme, separator, rest = uri.partition("://")
    scheme = scheme.lower() if separator else "file"
    if scheme == "file":
        return (scheme, *Path(os.path.realpath(unquote(rest) if separator else uri)).parts)
    if scheme == "s3":
        host, *parts = rest.split("/")
    elif scheme in ("http", "https"):
        url = urllib3.util.parse_url(uri)
        host, parts = f"{url.host}:{url.port or (80 if scheme == 'http' else 443)}", (url.path or "").split("/")[1:]
    else:
        raise ValueError(f"the scheme {scheme[:20]!r} isn't s3, http, https or file")
    # Servers decode, twice at times, and some read a backslash as a slash or cut a part at its semicolon.
    if any(step.partition(";")[0] == ".." for step in unquote(unquote("/".join(parts))).replace("\\", "/").split("/")):
        raise ValueError("the path climbs with ..")
    return (scheme, host, *parts)


class Sources:
    def __init__(self, allowed: Sequence[str] | None = ()) -> None:
        """None allows everything, which is for URIs that the user named."""
        self._allowed = [()] if allowed is None else [locate(prefix.rstrip("/") or "/") for prefix in allowed]
        self.s3 = S3()

    def check(self, uri: str) -> tuple[str, ...]:
        try:
            place = locate(uri)
        except ValueError as error:
            reason = "it is malformed" if isinstance(error, urllib3.exceptions.HTTPError) else error
            raise ImageError(ErrorCode.INVALID_REQUEST, f"the URI can't be used: {reason}") from error
        if not any(place[: len(prefix)] == prefix for prefix in self._allowed):
            raise ImageError(ErrorCode.FORBIDDEN, "the URI, or where it redirects, isn't under a prefix of --allow-uri")
        return place

    def store(self, prefix: str, data: bytes) -> str:
        """Keep the bytes under an s3:// prefix or in a folder, and return their URI."""
        scheme, *parts = locate(f"{prefix.rstrip('/')}/{hashlib.sha256(data).hexdigest()}")
        try:
            if scheme == "s3":
                with self.s3.errors():
                    self.s3.client().put_object(Bucket=parts[0], Key="/".join(parts[1:]), Body=data)
                return f"s3://{'/'.join(parts)}"
            with replacing(Path(*parts)) as partial:
                partial.write_bytes(data)
            return str(Path(*parts))
        except (ImageError, OSError) as error:
            raise ImageError(ErrorCode.UNAVAILABLE, f"the image can't be spilled: {error}") from error
