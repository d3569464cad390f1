"""Runs the HTTP app: its socket, TLS, and who may call."""

import contextlib
import itertools
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ekphra_services.security import Security, is_loopback

OPEN_PATHS = ("/", "/healthz", "/readyz")
CLOSE_EVERY = 101  # responses; a client then reconnects, and so reaches new replicas behind a load balancer


class Guard:
    def __init__(self, app: ASGIApp, security: Security, local_only: bool) -> None:
        self._app, self._security, self._local_only = app, security, local_only
        self._responses = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_rotate(message: Message) -> None:
            if message["type"] == "http.response.start" and next(self._responses) % CLOSE_EVERY == 0:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_and_rotate)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if scope["path"] in OPEN_PATHS or scope["path"].startswith("/page/"):
            return None
        if not self._security.accepts(headers.get("authorization", "")):
            return _forbidden(401, "the token is missing or wrong", {"www-authenticate": "Bearer"})
        # With no token, another site's page could call through the user's browser, directly or by DNS rebinding.
        host = headers.get("host", "localhost")
        foreign = headers.get("origin", f"//{host}").partition("//")[2] != host
        foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")  # an <img> sends no origin
        rebound = self._local_only and not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])
        if not self._security.token and (foreign or rebound):
            return _forbidden(403, "calls from other sites or by other host names are refused, unless a token is set")
        return None


def _forbidden(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"id": "", "error": {"code": "forbidden", "message": message}}, status, headers)


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        app: ASGIApp,
        host: str,
        port: int,
        security: Security,
        insecure: bool,
        grace: int,
        own_signals: bool = False,
    ) -> None:
        """Unless it has its `own_signals`, the process stops it, so as to drain all its transports together."""
        self._own_signals = own_signals
        tls: dict[str, Any] = {"ssl_certfile": security.cert, "ssl_keyfile": security.key}
        if security.ca:
            tls |= {"ssl_ca_certs": str(security.ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
        guarded = Guard(app, security, local_only=not (insecure or security.ca))
        quiet: dict[str, Any] = {"log_config": None, "access_log": False, "lifespan": "off", "ws": "none"}
        super().__init__(uvicorn.Config(guarded, timeout_graceful_shutdown=grace, **quiet, **tls))
        try:
            self.socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise OSError(f"HTTP can't listen on {host}:{port}: {error.strerror}") from error
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self.socket.getsockname()[1]

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        with super().capture_signals() if self._own_signals else contextlib.nullcontext():
            yield
