"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from ekphra.schema.options import Decoding

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
STORE = click.Path(file_okay=False, path_type=Path)
CAPTIONS = click.Path(exists=True, path_type=Path)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


device_option = click.option(
    "--device",
    default="auto",
    show_default=True,
    help="auto, cpu (8-bit), cuda or cuda:N (half precision), or mps. Add -fp32 for full precision.",
)

detector_option = click.option("--detector", help="In place of the model's own: a hub id, or a YOLO weights file.")

by_folder_option = click.option("--by-folder", is_flag=True, help="For a joint embedding: each folder is a class.")

model_options = together(
    click.option("--model", default="default", show_default=True, help="A built-in name, a folder or a hub id."),
    detector_option,
    device_option,
    click.option("--threads", type=click.IntRange(1), help="Images worked on at once.  [default: the usable cores]"),
)

escalation_options = together(
    click.option(
        "--escalate", metavar="VLM", help="Doubtful images go to this model: a hub id, a folder or URL#MODEL."
    ),
    click.option("--escalate-below", type=float, help="The confidence that is doubtful.  [default: low_confidence's]"),
    click.option("--decoder", metavar="VLM", help="Every image goes to this model."),
)

embedding_option = click.option(
    "--embedding", help="For a new store: a joint embedding, in place of the encoder's text tower."
)

decoding_options = together(
    click.option("--beam", default=Decoding.beam, show_default=True, help="Beam width. 1 is greedy."),
    click.option("--n-best", default=Decoding.n_best, show_default=True, help="How many captions to give an image."),
    click.option("--sample", is_flag=True, help="Draw words at random: more varied, and less accurate."),
    click.option("--temperature", default=Decoding.temperature, show_default=True, help="Higher samples more freely."),
    click.option("--seed", default=Decoding.seed, show_default=True, help="The same seed gives the same samples."),
    click.option("--words", multiple=True, metavar="A,B", help="More things to name, if an image shows one."),
    click.option("--ban", multiple=True, metavar="A,B", help="Words and phrases that no caption may have."),
    click.option("--prefix", default="", help="How every caption starts."),
    click.option("--gender-neutral", is_flag=True, help="Say person, child and their."),
)


ray_address_option = click.option(
    "--ray-address", help="Join this cluster from one of its nodes: auto, or HOST:PORT.  [default: start a local Ray]"
)


def take_decoding(options: dict[str, Any]) -> Decoding:
    return Decoding(**{one.name: options.pop(one.name) for one in fields(Decoding)})
