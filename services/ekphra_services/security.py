"""Who may call a server, and how a client proves itself."""

import hmac
import ipaddress
from dataclasses import dataclass, field
from pathlib import Path


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    cert: Path | None = None  # with `key`: this side's own certificate
    key: Path | None = None
    ca: Path | None = None  # what the other side's certificate must be signed by

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise ValueError("a TLS certificate and its key go together")
        if self.token is not None and not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ValueError("a token is printable ASCII, and not empty")

    def check_server(self, host: str, insecure: bool) -> None:
        if self.ca and not self.cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        if not (is_loopback(host) or self.token or self.ca or insecure):
            raise ValueError(f"listening on {host} needs --token or --tls-client-ca, or else --insecure")

    def accepts(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return not self.token or (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self.token.encode())
        )
