"""The `ekphra` command. Each subcommand imports the library only when it runs, so that `--help` is instant."""

import logging
import signal
import sqlite3
import sys
import warnings

import click

from ekphra.system import memory
from ekphra_services.cli.caption import caption
from ekphra_services.cli.describe import describe
from ekphra_services.cli.embedding import classify, retrieve
from ekphra_services.cli.evaluate import evaluate, neighbours
from ekphra_services.cli.prepare import prepare
from ekphra_services.cli.review import review
from ekphra_services.cli.serve import serve
from ekphra_services.cli.store import index, reencode, search
from ekphra_services.cli.stream import replay, results, submit
from ekphra_services.cli.train import train

FATAL, INTERRUPTED = 2, 130


@click.group(
    commands=[
        caption,
        review,
        describe,
        index,
        search,
        reencode,
        prepare,
        serve,
        submit,
        results,
        replay,
        train,
        evaluate,
        neighbours,
        classify,
        retrieve,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ekphra")
def ekphra() -> None:
    """Image captions in bulk, each with its objects, attributes and a confidence."""


def main() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("ekphra", "ekphra_services", "ekphra_training"):
        logging.getLogger(package).setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # whatever matters about an image is in its result
    memory.keep_freed_blocks(memory.SERVING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(ekphra.main(prog_name="ekphra", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(FATAL)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except (ValueError, OSError, sqlite3.OperationalError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(FATAL)
