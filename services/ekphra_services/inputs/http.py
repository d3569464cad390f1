"""One HTTP download: its proxy, its redirects, and whose fault its errors are."""

import socket
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry, Url, parse_url

from ekphra.images.limits import check_length
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra_services.threads import in_thread

if TYPE_CHECKING:
    from aiohttp import ClientSession

MAX_REDIRECTS = 5
REDIRECTS = (301, 302, 303, 307, 308)


def status_error(status: int, headers: Mapping[str, str]) -> ImageError:
    message = f"the source answered {status}"
    if status in (407, 408, 425, 429) or status >= 500:
        return ImageError(ErrorCode.UNAVAILABLE, message, _retry_after(headers))
    return ImageError(ErrorCode.FORBIDDEN if status in (401, 403) else ErrorCode.NOT_FOUND, message)


def _retry_after(headers: Mapping[str, str]) -> float:
    try:
        return Retry().parse_retry_after(headers.get("retry-after", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0


class Http:
    """`check` is asked about each redirect. It gives the URI's scheme first, or raises."""

    def __init__(self, check: Callable[[str], tuple[str, ...]]) -> None:
        self._check, self._proxies = check, urllib.request.getproxies_environment()
        self._session: ClientSession | None = None

    def connect(self) -> "ClientSession":
        import aiohttp

        if not self._session:
            resolver: Any = _Resolver()
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, resolver=resolver),  # the fetcher has the limits
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                headers={"User-Agent": "ekphra"},
                max_field_size=2**16,
            )
        return self._session

    async def chunks(self, uri: str) -> AsyncGenerator[bytes, None]:
        """Errors never quote the URI, which may hold a signature."""
        import aiohttp
        import yarl

        for _ in range(1 + MAX_REDIRECTS):
            url = parse_url(uri)  # the parser that checked it
            try:
                target = yarl.URL(f"{url.scheme}://{url.netloc}{url.request_uri}", encoded=True)
                async with self.connect().get(target, allow_redirects=False, proxy=self._proxy(url)) as response:
                    if not (response.status in REDIRECTS and (location := response.headers.get("location"))):
                        if response.status != 200:
                            raise status_error(response.status, response.headers)
                        check_length(response.content_length or 1)
                        async for chunk in response.content.iter_any():
                            yield chunk
                        return
            except ImageError:
                raise
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise _failure(error) from error
            try:
                uri = urljoin(uri, location)
            except ValueError as error:
                raise ImageError(ErrorCode.NOT_FOUND, "the source's redirect is malformed") from error
            if not self._check(uri)[0].startswith("http"):
                raise ImageError(ErrorCode.FORBIDDEN, "the source redirects away from HTTP")
        raise ImageError(ErrorCode.NOT_FOUND, "the source redirects in circles")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _proxy(self, url: Url) -> str | None:
        proxy = self._proxies.get(url.scheme or "") or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass_environment(url.netloc, self._proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _failure(error: Exception) -> ImageError:
    import aiohttp

    if isinstance(error.__cause__, aiohttp.http_exceptions.ContentEncodingError):
        return ImageError(ErrorCode.CORRUPT_IMAGE, "the response's compression is damaged")
    if isinstance(error, ValueError) and not isinstance(error, OSError):  # a bad certificate is both
        return ImageError(ErrorCode.INVALID_REQUEST, "the URI, or the proxy's, is malformed")
    return ImageError(ErrorCode.UNAVAILABLE, f"the source is unreachable: {type(error).__name__}")


class _Resolver:
    """aiohttp's own uses the loop's few shared threads, which some dead domains would fill."""

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_UNSPEC) -> list[dict[str, Any]]:
        found = await in_thread(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            {"hostname": host, "host": address[0], "port": port, "family": kind, "proto": protocol, "flags": flags}
            for kind, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        pass
