"""`ekphra describe`."""

from typing import Any, BinaryIO

import click

from ekphra_services.cli.options import decoding_options, device_option


@click.command()
@click.argument("layout", type=click.File("rb"))
@click.option("--json", "as_json", is_flag=True, help="Print the whole result.")
@click.option("--model", default="layout", show_default=True, help="A model of the recipe obj2text.")
@device_option
@decoding_options
def describe(layout: BinaryIO, as_json: bool, model: str, device: str, **options: Any) -> None:
    """Caption boxes alone. LAYOUT is a JSON file, or - for standard input:

    \b
    {"objects": [{"label": "dog", "box": {"left": 0.1, "top": 0.4, "width": 0.3, "height": 0.5}}]}
    """
    from dataclasses import replace

    from ekphra.describer import MAX_LAYOUT_BYTES, Describer
    from ekphra.images.paths import path_id

    result = Describer(model, device=device).describe(layout.read(MAX_LAYOUT_BYTES + 1), **options)
    captions = [one.caption for one in result.candidates] or [result.caption]
    click.echo(replace(result, id=path_id(layout.name)).to_json() if as_json else "\n".join(captions))
