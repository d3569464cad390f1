"""`ekphra classify` and `ekphra retrieve`."""

import heapq
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ekphra_services.cli.options import FILE, device_option, together

shared_options = together(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--model", required=True, help="A joint embedding, from a ds-sje or da-sje recipe."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON Lines."),
    device_option,
)


@click.command()
@click.option("--classes", type=FILE, required=True, help='JSON: {"NAME": ["a description", ...], ...}')
@shared_options
def classify(classes: Path, paths: tuple[str, ...], model: str, as_json: bool, device: str) -> int:
    """Give each image the class whose descriptions suit it best. The model needn't have seen the classes."""
    import msgspec
    import numpy as np

    from ekphra.embedder import Embedder

    try:
        described = msgspec.convert(json.loads(classes.read_bytes()), dict[str, str | list[str]])
    except ValueError as error:
        raise ValueError(f"{classes} isn't a JSON object of classes and their descriptions: {error}") from error
    if len(described) < 2:
        raise ValueError(f"{classes} needs two or more classes")
    embedder, names, failed = Embedder(model, device=device), list(described), list[str]()
    meanings = np.stack([embedder.text([texts] if isinstance(texts, str) else texts) for texts in described.values()])
    for name, vector in _readable(embedder, paths, failed):
        scores = meanings @ vector
        _print({"id": name, "class": names[scores.argmax()]}, scores.max(), as_json)
    return int(bool(failed))


@click.command()
@click.argument("text")
@click.option("--count", type=click.IntRange(1), default=10, show_default=True, help="How many images to list.")
@shared_options
def retrieve(text: str, count: int, paths: tuple[str, ...], model: str, as_json: bool, device: str) -> int:
    """List the images that suit a description best."""
    from ekphra.embedder import Embedder

    embedder, failed = Embedder(model, device=device), list[str]()
    meaning = embedder.text([text])
    for score, name in heapq.nlargest(
        count, ((meaning @ one, name) for name, one in _readable(embedder, paths, failed))
    ):
        _print({"id": name}, score, as_json)
    return int(bool(failed))


def _readable(embedder: Any, paths: Sequence[str], failed: list[str]) -> Iterator[tuple[str, Any]]:
    for name, outcome in embedder.images(paths):
        if isinstance(outcome, Exception):
            failed.append(name)
            click.echo(f"{name}: {outcome}", err=True)
        else:
            yield name, outcome


def _print(fields: dict[str, str], score: float, as_json: bool) -> None:
    rounded = round(float(score), 4)
    click.echo(json.dumps(fields | {"score": rounded}) if as_json else "\t".join([*fields.values(), str(rounded)]))
