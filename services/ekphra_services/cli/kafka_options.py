"""The options that say how to reach Kafka, shared by `serve`, `submit`, `results` and `replay`."""

from dataclasses import fields
from typing import Any

import click

from ekphra_services.cli.options import FILE, together
from ekphra_services.kafka.settings import Cluster, Route

SASL = click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], case_sensitive=False)


class FromEnvironment(click.Command):
    """Each option is also a variable: --http-port is EKPHRA_HTTP_PORT."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for option in self.params:
            if isinstance(option, click.Option):
                option.envvar = f"EKPHRA_{max(option.opts, key=len)[2:].upper().replace('-', '_')}"


cluster_options = together(
    click.option("--kafka", "servers", metavar="HOST:PORT", help="The brokers, separated by commas."),
    click.option("--kafka-tls", "tls", is_flag=True, help="Use TLS, trusting the system's authorities."),
    click.option("--kafka-ca", "ca", type=FILE, help="Use TLS, trusting this authority."),
    click.option("--kafka-cert", "cert", type=FILE, help="A client certificate."),
    click.option("--kafka-key", "key", type=FILE, help="Its key."),
    click.option("--kafka-sasl", "sasl", type=SASL, help="The SASL mechanism."),
    click.option("--kafka-username", "username"),
    click.option("--kafka-password", "password", help="Prefer the variable: others can see a command line."),
    click.option(
        "--kafka-oauth-url", "oauth_url", help="The token endpoint. The username and password are the client's."
    ),
    click.option("--kafka-oauth-scope", "oauth_scope", help="The scope to ask it for."),
    click.option("--kafka-oauth-extension", "oauth_extensions", multiple=True, metavar="NAME=VALUE", help="For SASL."),
    click.option("--kafka-token-file", "token_file", type=FILE, help="An OAUTHBEARER token that is kept fresh."),
    click.option("--topic-prefix", default=Cluster.prefix, show_default=True, help="Of our topics and groups."),
    click.option("--create-topics/--no-create-topics", default=True, show_default=True, help="Create missing topics."),
    click.option(
        "--partitions", type=click.IntRange(1), default=Cluster.partitions, show_default=True, help="Of each."
    ),
)

topic_options = together(
    click.option("--input-topic", help="A topic of your own that the workers read.  [default: ekphra.requests]"),
    click.option("--output-topic", help="Where results go.  [default: ekphra.results]"),
)

spill_option = click.option(
    "--spill", metavar="PREFIX", help="An s3:// prefix or a shared folder for images too big for a record."
)


def take_route(options: dict[str, Any]) -> Route | None:
    """Remove the Kafka options from a command's keywords."""
    given = options.keys() - {"prefix"}  # that one is the captions'
    cluster, route = (
        {one.name: options.pop(one.name) for one in fields(kind) if one.name in given} for kind in (Cluster, Route)
    )
    cluster["prefix"] = options.pop("topic_prefix")
    if cluster["servers"]:
        return Route(Cluster(**cluster), **route)
    if route.get("input_topic") or route.get("output_topic"):
        raise click.UsageError("topics need --kafka")
    return None
