"""`ekphra serve`."""

from pathlib import Path
from typing import Any

import click

from ekphra.schema.options import LARGER_MODEL_OPTIONS
from ekphra.system.extras import require_extra
from ekphra_services.cli.kafka_options import FromEnvironment, cluster_options, spill_option, take_route, topic_options
from ekphra_services.cli.options import (
    FILE,
    STORE,
    decoding_options,
    embedding_option,
    escalation_options,
    model_options,
    ray_address_option,
    take_decoding,
)
from ekphra_services.security import Security

PORT, HTTP_PORT = 50051, 8080
COUNT, PORTS = click.IntRange(1), click.IntRange(0, 65535)


@click.command(cls=FromEnvironment, context_settings={"show_default": True})
@click.option("--stages", default="all", help="Some of encoder,detector,attributes,decoder; or all, or none.")
@click.option("--remote", multiple=True, metavar="STAGE=HOST:PORT", help="Call this stage over gRPC.")
@model_options
@escalation_options
@decoding_options
@click.option(
    "--caller-options",
    default="prompt,max_tokens,picture_size",
    show_default=True,
    metavar="A,B",
    help=f"Which of a larger model's options a request may set: none, or some of {', '.join(LARGER_MODEL_OPTIONS)}.",
)
@click.option("--store", type=STORE, help="Search this store. With --kafka, also keep it current.")
@embedding_option
@click.option("--layout-model", default="layout", help="The model that describes layouts.")
@click.option("--host", default="127.0.0.1", help="Any other address needs --token, --tls-client-ca or --insecure.")
@click.option("--port", type=PORTS, help=f"gRPC. 0 picks a free one.  [default: {PORT}, plus 1 to 4 for one stage]")
@click.option("--http-port", type=PORTS, help=f"HTTP and the page.  [default: {HTTP_PORT}, likewise]")
@click.option("--token", help="Callers must send this as a bearer token. It is sent to remote stages too.")
@click.option("--tls-cert", type=FILE, help="Serve TLS with this certificate.")
@click.option("--tls-key", type=FILE, help="Its key.")
@click.option("--tls-client-ca", type=FILE, help="Callers must have a certificate from this authority.")
@click.option("--remote-ca", type=FILE, help="Call remote stages over TLS, trusting this authority.")
@click.option("--insecure", is_flag=True, help="Let anyone who can reach --host call.")
@click.option("--allow-uri", multiple=True, metavar="PREFIX", help="Requests may name images under this URL or path.")
@click.option("--max-queue", type=COUNT, help="Calls held at once; more are refused.  [default: 64, or 16 a core]")
@click.option("--connection-age", type=COUNT, default=120, help="Seconds before a gRPC client is told to reconnect.")
@click.option("--drain-seconds", type=COUNT, default=20, help="How long work in hand may take after SIGTERM.")
@cluster_options
@topic_options
@click.option("--group", help="The first stage's consumer group.  [default: ekphra.encoder]")
@click.option(
    "--start", type=click.Choice(["earliest", "latest"]), default="earliest", help="Where a new group starts."
)
@click.option("--uri-field", metavar="A.B", help="Records are JSON, and this field names the image.")
@click.option("--id-field", metavar="A.B", help="The JSON field that gives the result's id.  [default: the key]")
@click.option("--result-format", type=click.Choice(["json", "protobuf"]), default="json")
@spill_option
@click.option("--max-lag", type=COUNT, default=1000, help="Pause while the next stage is this many records behind.")
@click.option("--session-timeout", type=click.IntRange(6), default=15, help="Seconds before a dead worker is replaced.")
@click.option(
    "--retry-seconds", type=click.IntRange(0), default=3600, help="How long a record whose source fails is retried."
)
@click.option("--ray", is_flag=True, help="Run the stages as Ray Serve deployments, each autoscaled.")
@ray_address_option
@click.option("--ray-stage", multiple=True, metavar="STAGE:KEY=N,...", help="cpus, gpus, threads, min, max and idle.")
@click.option("--ray-app", metavar="NAME", help="Call this running application, and deploy none.")
def serve(
    ray_stage: tuple[str, ...],
    stages: str,
    remote: tuple[str, ...],
    port: int | None,
    http_port: int | None,
    token: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    remote_ca: Path | None,
    **options: Any,
) -> None:
    """Serve gRPC, HTTP and the page, and with --kafka, stream.

    The decoding options are defaults, for requests that don't state their own.
    Every option is also a variable: --http-port is EKPHRA_HTTP_PORT.
    """
    from ekphra_services import server
    from ekphra_services.engine.engine import STAGE_NAMES
    from ekphra_services.ray.scaling import parse_settings
    from ekphra_services.telemetry import start_telemetry

    remotes = {name: address for name, _, address in (entry.partition("=") for entry in remote)}
    named = {"all": set(STAGE_NAMES) - remotes.keys(), "none": set()}.get(stages, set(stages.replace(",", " ").split()))
    if unknown := (named | remotes.keys()) - set(STAGE_NAMES):
        raise click.UsageError(f"{min(unknown)} isn't a stage: they are {', '.join(STAGE_NAMES)}")
    if named & remotes.keys() or not all(remotes.values()):
        raise click.UsageError("--remote takes STAGE=HOST:PORT, for a stage that isn't in --stages")
    hosted = [name for name in STAGE_NAMES if name in named]
    if options["ray"]:
        require_extra("ray", "--ray")
        if len(hosted) < len(STAGE_NAMES) or options["threads"]:
            raise click.UsageError("--ray runs all four stages, so it takes no --stages, --remote or --threads")
        if options["ray_app"] and (ray_stage or not options["ray_address"]):
            raise click.UsageError("--ray-app needs --ray-address, and its own config takes the place of --ray-stage")
    elif ray_stage or options["ray_app"] or options["ray_address"]:
        raise click.UsageError("the --ray-* options need --ray")
    partial = hosted and len(hosted) + len(remotes) < len(STAGE_NAMES)
    shift = 1 + STAGE_NAMES.index(hosted[0]) if partial else 0  # so that the services can share a machine
    if options["store"]:
        require_extra("search", "--store")
    decoding, route = take_decoding(options), take_route(options)
    config = server.ServeConfig(
        stages=hosted,
        remote=remotes,
        port=PORT + shift if port is None else port,
        http_port=HTTP_PORT + shift if http_port is None else http_port,
        security=Security(token, tls_cert, tls_key, tls_client_ca),
        remote_security=Security(token, tls_cert, tls_key, remote_ca) if remote_ca else Security(token),
        decoding=decoding,
        route=route,
        ray_stage=parse_settings(ray_stage),
        **options,
    )
    start_telemetry("-".join(["ekphra", *hosted]) if partial else "ekphra")
    server.serve(config)
