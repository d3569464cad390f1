"""`ekphra index` and `ekphra search`."""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ekphra.system.extras import require_extra
from ekphra_services.cli.caption import quiet_option
from ekphra_services.cli.input_options import input_options, take_inputs
from ekphra_services.cli.kafka_options import FromEnvironment, cluster_options, take_route, topic_options
from ekphra_services.cli.options import (
    FILE,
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
@quiet_option
@input_options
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
    if prune and (options["exclude"] or options["shard"][1] > 1):
        raise click.UsageError("--prune needs the whole listing, so it can't go with --exclude or --shard")
    decoding, inputs = take_decoding(options), take_inputs(options)
    require_extra("search", "A store")

    import asyncio
    import functools

    from ekphra.captioner import Captioner
    from ekphra.models.model import Model
    from ekphra.vlm.escalation import own_model
    from ekphra_services.inputs.listing import list_entries
    from ekphra_services.job import run_here
    from ekphra_services.store.output import StoreOutput
    from ekphra_services.store.writer import open_writer

    config = Model.load(own_model(options["model"])).config
    writing = functools.partial(open_writer, store, config.encoder, embedding, options["device"], config.backbone)
    with writing() as writer:
        if not route:
            with StoreOutput(writer) as output:
                options["evidence"] = True  # a store searches by the encoder's vector
                captioner = Captioner(**options)
                listing = functools.partial(list_entries, paths, **inputs)
                failed = run_here(paths, listing, captioner, captioner.checked(decoding), output, quiet)
                if prune:
                    click.echo(f"{output.prune(paths)} removed", err=True)
            return 1 if failed else 0

    from ekphra_services.kafka.indexer import Indexer

    asyncio.run(Indexer(route, writing).run())
    return 0


@click.command(cls=FromEnvironment)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--image", type=FILE, help="Search by this picture, in place of a description.")
@click.option("--store", type=STORE, required=True, help="A folder that ekphra index has filled.")
@click.option("--count", default=10, show_default=True, help="How many images to list, up to 100.")
@click.option("--json", "as_json", is_flag=True, help="JSON Lines: each a result with a score.")
@device_option
def search(words: tuple[str, ...], image: Path | None, store: Path, count: int, as_json: bool, device: str) -> None:
    """List the stored images that suit a description best, or that are most like a picture."""
    if bool(words) == bool(image):
        raise click.UsageError("give either a description or --image")

    from ekphra_services.outputs.rows import printable
    from ekphra_services.store.store import Store

    for hit in Store(store, device).search(image or " ".join(words), count):
        cells = map(printable, [hit.result.id, hit.result.caption, f"{hit.score:.4f}"])
        line = json.dumps(hit.to_dict(), ensure_ascii=False, separators=(",", ":")) if as_json else "\t".join(cells)
        click.echo(line.encode())


@click.command()
@click.option("--store", type=STORE, required=True, help="A folder that ekphra index has filled.")
@click.option("--embedding", help="A joint embedding for the new encoder, in place of its text tower.")
@click.option("--allow-missing", is_flag=True, help="Finish even if some entries have neither image nor thumbnail.")
@quiet_option
@model_options
def reencode(store: Path, embedding: str | None, allow_missing: bool, quiet: bool, **options: Any) -> None:
    """Bring a store to a model's encoder. Run it again to resume; the store can be searched throughout."""
    require_extra("search", "A store")

    from tqdm import tqdm

    from ekphra.captioner import Captioner
    from ekphra_services.store import reencode as reencoding
    from ekphra_services.store.store import Store

    with tqdm(total=Store(store).count(), unit="image", delay=0.5, leave=False, disable=quiet or None) as bar:
        tally = reencoding.reencode(
            store, Captioner(**options), embedding, options["device"], allow_missing, bar.update
        )
    if not quiet:
        click.echo(", ".join(f"{number} {what}" for what, number in tally.items() if number) or "no entries", err=True)
