"""Reading captioned images for `train` and `eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ekphra_services.cli.input_options import input_options, take_inputs
from ekphra_services.cli.options import together

if TYPE_CHECKING:
    from ekphra_services.examples import ExampleReader


class DataSet(click.ParamType[str]):
    """A path, which must exist and is made absolute for workers elsewhere, or a URI, or a brace pattern."""

    name = "path"

    def convert(self, value: Any, option: click.Parameter | None, context: click.Context | None) -> str:
        if "://" in str(value):
            return str(value)
        if not (Path(value).exists() or "{" in str(value)):
            self.fail(f"{value} does not exist.", option, context)
        return str(Path(value).absolute())


DATA_SET = DataSet()

example_options = together(
    click.option("--caption-column", metavar="NAME", help="A table's column of captions.  [default: found]"),
    input_options,
)


def take_reader(options: dict[str, Any]) -> "ExampleReader":
    """Remove these options, and return the reader that applies them."""
    from ekphra.datasets.listing import Inputs
    from ekphra_services.examples import ExampleReader
    from ekphra_services.inputs.remote import Network

    return ExampleReader(Inputs((), remote=Network(), **take_inputs(options)), options.pop("caption_column"))
