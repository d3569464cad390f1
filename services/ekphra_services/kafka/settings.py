"""How to reach a cluster, and the names of Ekphra's topics and groups on it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_RECORD_BYTES = 8 * 2**20  # on the topics that Ekphra creates
OAUTHBEARER = "OAUTHBEARER"


@dataclass(frozen=True)
class Cluster:
    servers: str
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    sasl: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    oauth_url: str | None = None
    oauth_scope: str | None = None
    oauth_extensions: tuple[str, ...] = ()
    token_file: Path | None = None
    prefix: str = "ekphra"
    create_topics: bool = True
    partitions: int = 8

    def __post_init__(self) -> None:
        if bool(self.oauth_url) + bool(self.token_file) != (self.sasl == OAUTHBEARER):
            raise ValueError("--kafka-sasl OAUTHBEARER goes with either --kafka-oauth-url or --kafka-token-file")
        if not self.token_file and len({bool(self.sasl), bool(self.username), bool(self.password)}) > 1:
            raise ValueError("--kafka-sasl, --kafka-username and --kafka-password go together")
        if not all("=" in entry for entry in self.oauth_extensions):
            raise ValueError("--kafka-oauth-extension takes NAME=VALUE")

    def client_options(self) -> dict[str, Any]:
        from ekphra_services.kafka.oauth import token_provider

        transport = "SSL" if self.tls or self.ca or self.cert else "PLAINTEXT"
        return {
            "bootstrap_servers": self.servers.split(","),
            "client_id": "ekphra",
            "security_protocol": f"SASL_{transport}" if self.sasl else transport,
            "ssl_cafile": self.ca,
            "ssl_certfile": self.cert,
            "ssl_keyfile": self.key,
            "sasl_mechanism": self.sasl,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
            "sasl_oauth_token_provider": token_provider(self) if self.sasl == OAUTHBEARER else None,
            "bootstrap_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 2000,
        }

    def topic(self, *parts: str) -> str:
        return ".".join([self.prefix, *parts])


@dataclass(frozen=True)
class Route:
    """Where the first stage reads, how it reads a record, and where results go."""

    cluster: Cluster
    input_topic: str | None = None
    output_topic: str | None = None
    group: str | None = None
    start: str = "earliest"
    uri_field: str | None = None
    id_field: str | None = None

    def __post_init__(self) -> None:
        if self.id_field and not self.uri_field:
            raise ValueError("--id-field needs --uri-field")
        if self.results in self.inputs:
            raise ValueError("the output topic can't be an input: each result would be read as a request")

    @property
    def first_group(self) -> str:
        return self.group or self.cluster.topic("encoder", *self._suffix)

    @property
    def requests(self) -> str:
        """Ekphra's own input. Submissions and replays go here, never into a topic that others read."""
        return self.cluster.topic("requests", *self._suffix)

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([self.input_topic or self.requests, self.requests]))

    @property
    def results(self) -> str:
        return self.output_topic or self.cluster.topic("results")

    @property
    def dead_letters(self) -> str:
        return self.cluster.topic("dead-letters")

    @property
    def retries(self) -> str:
        """Where records are parked. Each group of the first stage has its own."""
        own = [re.sub(r"[^\w.-]", "_", self.group, flags=re.ASCII)] if self.group else []
        return self.cluster.topic("retries", *self._suffix, *own)

    @property
    def replays(self) -> str:
        return self.cluster.topic("replays")

    def before(self, stage: str, model_id: str) -> str:
        """The topic that feeds a later stage of one model, and that stage's group."""
        return self.cluster.topic(model_id.rpartition("@")[2], stage)

    @property
    def _suffix(self) -> list[str]:
        """Keeps apart the deployments that read different topics of the user's."""
        return [self.input_topic] if self.input_topic and self.input_topic != self.cluster.topic("requests") else []
