"""`ekphra prepare`."""

from pathlib import Path

import click

from ekphra_services.cli.options import detector_option, device_option


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@detector_option
@device_option
@click.option("--text/--no-text", default=True, show_default=True, help="The text tower too, for --words and search.")
@click.option("--write-graphs", is_flag=True, help="Put each folder's graphs in it, so that it runs without torch.")
def prepare(models: tuple[str, ...], detector: str | None, device: str, text: bool, write_graphs: bool) -> None:
    """Download and build what these models need on a device, so that they then start offline. It prints their ids.

    By default they are default and layout, which are all that a server uses.
    """
    from ekphra.captioner import Captioner
    from ekphra.describer import Describer
    from ekphra.language.text_tower import TextTower
    from ekphra.models.model import Model
    from ekphra.runtimes.templates import write_templates

    if write_graphs and not (models and all(Path(name).is_dir() for name in models)):
        raise click.UsageError("--write-graphs takes the folders of models")
    for name in models or ["default", "layout"]:
        model = Model.load(name)
        if write_graphs:
            write_templates(model, Path(name))
        if model.config.needs_layout:
            click.echo(Describer(name, device=device).model.id)
        else:
            captioner = Captioner(name, detector=detector, device=device)
            if text and model.config.names:
                TextTower(model.config.encoder, captioner.runtime)
            click.echo(captioner.model.id)
