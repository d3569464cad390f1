"""HTTP to an endpoint. The key goes out in a header, and is taken out of whatever comes back."""

import contextlib
import os
import re
import time
import urllib.request
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader, LocationValueError, SSLError

from ekphra.schema.errors import ModelError
from ekphra.vlm.protocol import error_message

KEY_VARIABLE = "EKPHRA_VLM_KEY"
CONNECT_SECONDS = 10
MAX_REPLY_BYTES = 4 * 2**20
LONGEST_RETRY_AFTER = 3600
SHORTEST_SECRET = 8  # a shorter key is a word, such as "EMPTY" or "ollama", which an answer may have too
UNREACHABLE, NO_REPLY = 0, 599  # in place of a status


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    retry_after: float = 0
    message: str = ""  # the cause, unless it succeeded

    @property
    def summary(self) -> str:
        if self.status in (UNREACHABLE, NO_REPLY):
            return self.message
        if self.status == 401:  # whose message may quote a part of the key
            return f"the endpoint answered 401: it wants a valid key in {KEY_VARIABLE}"
        return f"the endpoint answered {self.status}{self.message and ': '}{self.message}"


class Connection:
    def __init__(self, url: str, size: int) -> None:
        base, _, query = url.partition("?")
        self._base, self._query = base.rstrip("/").removesuffix("/chat/completions"), query and f"?{query}"
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"{KEY_VARIABLE} must be printable ASCII")
        parts = urlsplit(url)
        keys = [value for name, value in parse_qsl(query) if re.search("key|token|sig|code|secret", name.lower())]
        self._secrets = [one for one in (key, unquote(parts.password or ""), *keys) if one]
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        proxy = urllib.request.getproxies().get("https") if parts.scheme == "https" else None
        self._pool = urllib3.PoolManager(1, headers, maxsize=size, retries=False)
        if proxy and not urllib.request.proxy_bypass(parts.netloc):
            login = urllib3.make_headers(proxy_basic_auth=unquote(urllib3.util.parse_url(proxy).auth or "") or None)
            self._pool = urllib3.ProxyManager(proxy, 1, headers, login, maxsize=size, retries=False)

    def call(self, path: str, request: object, seconds: float) -> Reply:
        """POST the request, or GET if there is none. Redirects aren't followed, as the key would go with them."""
        method, body = ("POST", msgspec.json.encode(request)) if request else ("GET", None)
        url, deadline = f"{self._base}/{path}{self._query}", time.monotonic() + seconds
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds)
        try:
            with self._pool.request(
                method, url, body=body, timeout=timeout, redirect=False, preload_content=False
            ) as response:
                content = bytearray()
                while len(content) < MAX_REPLY_BYTES and (chunk := response.read1(2**16)):
                    content += chunk
                    if time.monotonic() > deadline:
                        return Reply(NO_REPLY, message=f"the endpoint's reply took over {seconds:.0f} seconds")
        except LocationValueError:
            raise ModelError("the endpoint's URL is malformed") from None
        except HTTPError as error:
            if isinstance(error, SSLError) and (cause := re.search("certificate verify|wrong version", str(error))):
                raise ModelError(f"TLS with the endpoint failed ({cause[0]}): check its URL and certificate") from None
            if isinstance(error, ConnectTimeoutError):  # which a refused connection and an unknown host are too
                return Reply(UNREACHABLE, message=f"the endpoint is unreachable ({type(error).__name__})")
            return Reply(NO_REPLY, message=f"the endpoint gave no reply ({type(error).__name__})")
        return self._reply(response.status, bytes(content), response.headers.get("retry-after", ""))

    def without_secrets(self, text: str, shortest: int = SHORTEST_SECRET) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]") if len(secret) >= shortest else text
        return text

    def _reply(self, status: int, body: bytes, retry_after: str) -> Reply:
        if status == 200 and b'"error"' not in body:
            return Reply(status, body)
        message = re.sub(r"base64,[\w+/=]+", "base64,…", self.without_secrets(error_message(body), shortest=3))
        message = " ".join("".join(one if one.isprintable() else " " for one in message[:300]).split())
        seconds = 0.0
        with contextlib.suppress(InvalidHeader):
            fraction = re.fullmatch(r"\d+\.\d+", retry_after)
            seconds = float(retry_after) if fraction else urllib3.Retry().parse_retry_after(retry_after)
        return Reply(status, body, min(seconds, LONGEST_RETRY_AFTER), message)
