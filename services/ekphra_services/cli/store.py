"""`ekphra index` and `ekphra search`."""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ekphra_services.cli.kafka_options import FromEnvironment, cluster_options, take_route, topic_options
from ekphra_services.cli.options import (
    STORE,
    decoding_options,
    device_option,
    embedding_option,
    endpoint_wait_option,
    escalation_options,
    model_options,
    take_decoding,
)


@click.command(cls=FromEnvironment)
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--store", type=STORE, required=True, help="The store's folder. It is made if need be.")
@embedding_option
@click.option("--prune", is_flag=True, help="Remove the images that are no longer under these folders.")
@click.option("-q", "--quiet", is_flag=True, help="No progress bar or summary.")
@model_options
@escalation_options
@endpoint_wait_option
@decoding_options
@cluster_options
@topic_options
def index(paths: tuple[str, ...], store: Path, embedding: str | None, prune: bool, quiet: bool, **options: Any) -> int:
    """Caption new and changed images into a store, or with --kafka, keep it current from the results topic.

    The exit status is 0 if the store has every image, 1 if some failed, and 2 if the run couldn't go on.
    """
    if paths and click.get_current_context().get_parameter_source("servers") == ParameterSource.ENVIRONMENT:
        options["servers"] = None
    if bool(route := take_route(options)) == bool(paths):
        raise click.UsageError("give either paths or --kafka")
    decoding = take_decoding(options)

    import asyncio
    import functools

    from ekphra.captioner import Captioner
    from ekphra.models.model import Model
    from ekphra.vlm.escalation import own_model
    from ekphra_services.job import run_job
    from ekphra_services.store.output import StoreOutput
    from ekphra_services.store.writer import open_writer

    encoder = Model.load(own_model(options["model"])).config.encoder
    writing = functools.partial(open_writer, store, encoder, embedding, options["device"])
    with writing() as writer:
        if not route:
            with StoreOutput(writer) as output:
                options["evidence"] = True  # a store searches by the encoder's vector
                captioner = Captioner(**options)
                failed = run_job(captioner, paths, output, captioner.checked(decoding), quiet)
                if prune:
                    click.echo(f"{output.prune(paths)} removed", err=True)
            return 1 if failed else 0

    from ekphra_services.kafka.indexer import Indexer

    asyncio.run(Indexer(route, writing).run())
    return 0


@click.command(cls=FromEnvironment)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--store", type=STORE, required=True, help="A folder that ekphra index has filled.")
@click.option("--count", default=10, show_default=True, help="How many images to list, up to 100.")
@click.option("--json", "as_json", is_flag=True, help="JSON Lines: each a result with a score.")
@device_option
def search(words: tuple[str, ...], store: Path, count: int, as_json: bool, device: str) -> None:
    """List the stored images that suit a description best."""
    from ekphra_services.outputs.formats import printable
    from ekphra_services.store.store import Store

    for hit in Store(store, device).search(" ".join(words), count):
        cells = map(printable, [hit.result.id, hit.result.caption, f"{hit.score:.4f}"])
        line = json.dumps(hit.to_dict(), ensure_ascii=False, separators=(",", ":")) if as_json else "\t".join(cells)
        click.echo(line.encode())
