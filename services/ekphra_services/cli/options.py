"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from ekphra.schema.device import Device
from ekphra.schema.options import OPTIONS, Decoding, Option

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
STORE = click.Path(file_okay=False, path_type=Path)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


device_option = click.option(
    "--device",
    type=Device,
    default="auto",
    show_default=True,
    help="auto, cpu (8-bit), cuda or cuda:N (half precision), or mps. Add -fp32 for full precision.",
)

detector_option = click.option("--detector", help="In place of the model's own: a hub id, or a YOLO weights file.")

by_folder_option = click.option("--by-folder", is_flag=True, help="For a joint embedding: each folder is a class.")

model_options = together(
    click.option(
        "--model",
        default="default",
        show_default=True,
        help="A built-in name, such as fast or detailed, a folder or a hub id.",
    ),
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
    click.option("--evidence", is_flag=True, help="With --decoder, also find objects, attributes and a confidence."),
    click.option(
        "--concurrency",
        type=int,
        help="The most images that a larger model is sent at once.  [default: 256 for an endpoint, else 16 or 32]",
    ),
)

endpoint_wait_option = click.option(
    "--endpoint-wait",
    type=float,
    metavar="SECONDS",
    help="How long to wait for an endpoint that is down.  [default: 3600, or 90 with --escalate]",
)

embedding_option = click.option(
    "--embedding", help="For a new store: a joint embedding, in place of the encoder's text tower."
)


class Terms(click.types.StringParamType):
    envvar_list_splitter = ","  # not spaces, which a phrase has


def _decoding_option(name: str, option: Option) -> Callable[[Any], Any]:
    flag = name.replace("_", "-")
    if option.kind is bool:
        return click.option(f"--{flag}/--no-{flag}", default=option.default, help=option.help)
    return click.option(
        f"--{flag}",
        type=Terms() if option.repeated else option.kind,
        multiple=option.repeated,
        default=option.default,
        show_default=option.default not in (None, "", ()),
        metavar=option.metavar,
        help=option.help,
    )


decoding_options = together(*(_decoding_option(name, option) for name, option in OPTIONS.items()))


ray_address_option = click.option(
    "--ray-address", help="Join this cluster from one of its nodes: auto, or HOST:PORT.  [default: start a local Ray]"
)


def take_decoding(options: dict[str, Any]) -> Decoding:
    """Remove the decoding options from a command's keywords."""
    source, values = click.get_current_context().get_parameter_source, {name: options.pop(name) for name in OPTIONS}
    return Decoding(**{name: value for name, value in values.items() if source(name) != ParameterSource.DEFAULT})
