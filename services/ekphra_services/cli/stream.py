"""`ekphra submit`, `results` and `replay`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import click

from ekphra_services.cli.input_options import input_options, take_inputs
from ekphra_services.cli.kafka_options import FromEnvironment, cluster_options, spill_option, take_route, topic_options
from ekphra_services.cli.options import decoding_options, detector_option, take_decoding
from ekphra_services.kafka.settings import Route


@contextmanager
def connected(options: dict[str, Any]) -> Iterator[Route]:
    import logging

    from kafka.errors import KafkaError

    if not (route := take_route(options)):
        raise click.UsageError("Missing option '--kafka'.")
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it logs each attempt at what the error below sums up
    try:
        yield route
    except KafkaError as error:
        raise click.ClickException(f"Kafka at {route.cluster.servers}: {error}") from error


@click.command(cls=FromEnvironment)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@input_options
@click.option("--by-url", is_flag=True, help="Send URLs for the workers to fetch, which needs their --allow-uri.")
@cluster_options
@topic_options
@spill_option
@click.option("--model", default="default", help="The workers' model, whose input size a too-big photo is reduced to.")
@decoding_options
@detector_option
def submit(
    paths: tuple[str, ...], by_url: bool, spill: str | None, model: str, detector: str | None, **options: Any
) -> int:
    """Queue images, folders, data sets, URLs, s3:// prefixes, or - for standard input.

    The exit status is 0 if Kafka has them all, 1 if some couldn't be read, and 2 if the run couldn't go on.
    """
    import asyncio

    from ekphra.models.model import Model
    from ekphra_services.inputs.listing import list_entries
    from ekphra_services.kafka.submit import as_items, submit_items

    with connected(options) as route:
        items = as_items(list_entries(paths, **take_inputs(options)), take_decoding(options), by_url)
        sent, failed = asyncio.run(submit_items(items, route, spill, Model.load(model, detector).config.side))
    if not sent + failed:
        raise click.ClickException(f"no images in {', '.join(paths)}")
    click.echo(f"{sent} submitted" + f", {failed} failed" * bool(failed), err=True)
    return 1 if failed else 0


@click.command(cls=FromEnvironment)
@cluster_options
@topic_options
@click.option("--follow", is_flag=True, help="Keep waiting for new results.")
@click.option("--count", type=click.IntRange(1), help="Wait for this many, then stop.")
@click.option("--json", is_flag=True, expose_value=False, help="One JSON object a line, which is the default.")
def results(follow: bool, count: int | None, **options: Any) -> None:
    """Print the results topic from its start, as JSON Lines."""
    from ekphra_services.kafka.admin import RESULTS, ensure_topics
    from ekphra_services.kafka.reader import Reader
    from ekphra_services.kafka.records import read_results

    waiting = follow or bool(count)
    with connected(options) as route:
        if waiting:  # no worker need have started yet
            ensure_topics(route.cluster, {route.results: RESULTS})
        with closing(Reader(route.cluster, route.results, {})) as reader:
            for result, _ in islice(read_results(reader.records(waiting)), count):
                click.echo(result.to_json().encode())


@click.command(cls=FromEnvironment)
@cluster_options
def replay(**options: Any) -> int:
    """Send the dead letters that haven't been replayed yet through the workers again."""
    import asyncio

    from ekphra_services.kafka import replay

    with connected(options) as route:
        sent, left = asyncio.run(replay.replay(route.cluster))
    click.echo(f"{sent} replayed" + f", {left} left" * bool(left), err=True)
    return 1 if left else 0
