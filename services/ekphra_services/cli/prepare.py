"""`ekphra prepare`."""

import click


@click.command()
@click.argument("models", metavar="[MODEL]...", nargs=-1)
def prepare(models: tuple[str, ...]) -> None:
    """Download and export what these models need, so that they then start at once and offline. It prints their ids."""
    from ekphra.captioner import Captioner

    for model in models or ["default"]:
        click.echo(Captioner(model, device="cpu").model.id)
