"""Tokens for SASL OAUTHBEARER: from an OAuth server by the client credentials grant, or from a file."""

import base64
import logging
import threading
import time
import urllib.request
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote_plus, urlencode

import msgspec
from kafka.errors import SaslAuthenticationFailedError
from kafka.net.sasl.oauth import AbstractTokenProvider

if TYPE_CHECKING:
    from ekphra_services.kafka.settings import Cluster

TIMEOUT = 5
RENEW_AT = 0.5  # of a token's life

log = logging.getLogger(__name__)


class Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster, self._lock = cluster, threading.Lock()
        self._token, self._renew = "", 0.0

    def token(self) -> str:
        try:
            if file := self._cluster.token_file:
                return file.read_text("utf-8-sig").strip()
            with self._lock:
                if time.monotonic() >= self._renew:
                    grant = self._request()
                    self._token, self._renew = grant.access_token, time.monotonic() + RENEW_AT * grant.expires_in
                return self._token
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("No token for Kafka: %s", error)
            raise SaslAuthenticationFailedError(f"no token: {error}") from error

    def extensions(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self._cluster.oauth_extensions)

    def _request(self) -> Grant:
        cluster = self._cluster
        form = {"grant_type": "client_credentials"} | ({"scope": cluster.oauth_scope} if cluster.oauth_scope else {})
        request = urllib.request.Request(cluster.oauth_url or "", urlencode(form).encode())
        client = ":".join(quote_plus(part or "") for part in (cluster.username, cluster.password))
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(client.encode()).decode()}")
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            return msgspec.json.decode(response.read(2**20), type=Grant, strict=False)


token_provider = cache(TokenProvider)  # a cluster's clients share their token
