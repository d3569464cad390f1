"""`ekphra prepare`."""

import click

from ekphra_services.cli.options import detector_option


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@detector_option
def prepare(models: tuple[str, ...], detector: str | None) -> None:
    """Download and export what these models need, so that they then start at once and offline. It prints their ids.

    By default they are default and layout, which are all that a server uses.
    """
    from ekphra.captioner import Captioner
    from ekphra.describer import Describer
    from ekphra.language.text_tower import TextTower
    from ekphra.models.model import Model

    for name in models or ["default", "layout"]:
        if Model.load(name).config.needs_layout:
            click.echo(Describer(name, device="cpu").model.id)
        else:
            captioner = Captioner(name, detector=detector, device="cpu")
            if captioner.model.config.names:
                TextTower(captioner.model.config.encoder, captioner.runtime)
            click.echo(captioner.model.id)
