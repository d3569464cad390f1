"""`ekphra train`."""

from pathlib import Path

import click

from ekphra_services.cli.options import FILE, FOLDER, device_option, require_extra


@click.command()
@click.option("--recipe", required=True, help="default rebuilds the built-in model; smoke is a quick trial.")
@click.option("--images", type=FOLDER, required=True, help="The training images.")
@click.option("--captions", type=FILE, required=True, help="Their COCO captions file.")
@click.option("--boxes", type=FILE, required=True, help="Their COCO instances file.")
@click.option("--dev-images", type=FOLDER, required=True, help="Other images, on which checkpoints are chosen.")
@click.option("--dev-captions", type=FILE, required=True, help="Their COCO captions file.")
@click.option("--dev-boxes", type=FILE, required=True, help="Their COCO instances file.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="The model's folder.")
@click.option(
    "--max-images", type=click.IntRange(1), help="Use only this many: the best captioned, then a balanced mix."
)
@device_option
def train(
    recipe: str,
    images: Path,
    captions: Path,
    boxes: Path,
    dev_images: Path,
    dev_captions: Path,
    dev_boxes: Path,
    output: Path,
    max_images: int | None,
    device: str,
) -> None:
    """Train a model from scratch. Run the same command again to resume."""
    require_extra("train")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from ekphra_training.coco import read_examples
    from ekphra_training.recipes import RECIPES
    from ekphra_training.train import train

    if recipe not in RECIPES:
        raise click.BadParameter(f"choose from {', '.join(RECIPES)}", param_hint="--recipe")
    examples, dev = read_examples(images, captions, boxes), read_examples(dev_images, dev_captions, dev_boxes)
    with logging_redirect_tqdm():
        model = train(RECIPES[recipe], examples, dev, output, device, max_images)
    click.echo(f"Wrote {model.id} to {output}")
