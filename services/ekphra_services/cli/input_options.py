"""The options of every command that reads a data set."""

import re
from typing import Any

import click

from ekphra_services.cli.options import together


def _shard(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)) or int(match[1]) >= int(match[2]):
        raise click.BadParameter("give I/N, where I counts from 0 and is below N, such as 0/8")
    return int(match[1]), int(match[2])


input_options = together(
    click.option("--image-column", metavar="NAME", help="A table's column of paths, URLs or bytes.  [default: found]"),
    click.option("--id-column", metavar="NAME", help="The column that gives each result's id.  [default: the image]"),
    click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave out what matches, as in .gitignore."),
    click.option("--shard", metavar="I/N", default="0/1", callback=_shard, help="Take one of N parts, counted from 0."),
)


def take_inputs(options: dict[str, Any]) -> dict[str, Any]:
    """Remove these options, and return them as keywords for `Inputs`."""
    from ekphra.datasets.selection import Shard

    choices = {name: options.pop(name) for name in ("image_column", "id_column", "exclude")}
    return choices | {"shard": Shard(*options.pop("shard"))}
