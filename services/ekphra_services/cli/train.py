"""`ekphra train`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ekphra.system.extras import require_extra
from ekphra_services.cli.examples import DATA_SET, example_options, take_reader
from ekphra_services.cli.options import (
    FILE,
    FOLDER,
    by_folder_option,
    detector_option,
    device_option,
    ray_address_option,
)


@click.command()
@click.option("--images", type=DATA_SET, help="A folder, shards, a zip file, Parquet, or a table that names them.")
@click.option(
    "--captions", type=DATA_SET, multiple=True, help="A file or folder of them.  [default: beside the images]"
)
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), required=True, help="The model's folder.")
@click.option("--recipe", default="fine-tune", show_default=True, help="Or default, fast, classic, or a paper's.")
@click.option("--model", "base", help="The model to fine-tune, or to make fast.  [default: default]")
@click.option("--model-captions", type=FILE, help="More captions, by a model. Self-critical training skips them.")
@click.option("--boxes", type=FILE, help="A COCO instances file, for recipes that learn layouts.")
@click.option("--dev-images", type=DATA_SET, help="[default: --images]")
@click.option(
    "--dev-captions", type=DATA_SET, multiple=True, help="To choose checkpoints on.  [default: hold some out]"
)
@click.option("--dev-boxes", type=FILE, help="Their COCO instances file.")
@click.option("--texts", type=FILE, multiple=True, help="For the recipe default: JSON Lines of captions with no image.")
@click.option("--open-images", type=FOLDER, help="For default and fast: pictures of other kinds than COCO's.")
@click.option("--open-dev-images", type=DATA_SET, help="More dev images, of those kinds.")
@click.option("--open-dev-captions", type=DATA_SET, multiple=True, help="Their captions.")
@click.option("--max-images", type=click.IntRange(1), help="Use only this many: the best captioned, then a mix.")
@click.option("--epochs", type=click.FloatRange(0, min_open=True), help="Passes over the captions.")
@click.option("--word-vectors", type=FILE, help="A GloVe file, from which an LSTM's embedding starts.")
@example_options
@by_folder_option
@detector_option
@device_option
@click.option("--workers", type=click.IntRange(1), help="Train on Ray Train, with so many.  [default: in this process]")
@ray_address_option
def train(
    images: str | None,
    captions: tuple[str, ...],
    output: Path,
    recipe: str,
    base: str | None,
    model_captions: Path | None,
    boxes: Path | None,
    dev_images: str | None,
    dev_captions: tuple[str, ...],
    dev_boxes: Path | None,
    texts: tuple[Path, ...],
    open_dev_images: str | None,
    open_dev_captions: tuple[str, ...],
    epochs: float | None,
    workers: int | None,
    ray_address: str | None,
    **options: Any,
) -> None:
    """Fine-tune a model on your own captions, or train one by a recipe. Run the same command again to resume."""
    require_extra("train", "ekphra train")

    from tqdm.contrib.logging import logging_redirect_tqdm

    from ekphra.models.config import LstmConfig
    from ekphra.models.model import Model, open_model
    from ekphra.runtimes.templates import write_templates
    from ekphra_services.ray.session import ray_session
    from ekphra_training.data.readers import with_model_captions
    from ekphra_training.data.sources import LABELS, read_texts
    from ekphra_training.recipes import RECIPES, Recipe, StudentRecipe
    from ekphra_training.trainers.job import Job

    if not (chosen := RECIPES.get(recipe)):
        raise click.BadParameter(f"choose from {', '.join(RECIPES)}", param_hint="--recipe")
    if base and chosen.model:
        raise click.UsageError(f"the recipe {recipe} starts from nothing, so it takes no --model")
    if options["word_vectors"] and not isinstance(getattr(chosen.model, "decoder", None), LstmConfig):
        raise click.UsageError("only the LSTM recipes take --word-vectors")
    synthesises = isinstance(chosen, Recipe) and chosen.synthesis
    if (texts and not synthesises) or (options["open_images"] and not (synthesises or recipe == "fast")):
        raise click.UsageError("--texts is for the recipe default, and --open-images for that and fast")
    if not (images or captions):
        raise click.UsageError("give --images, --captions or both")
    if epochs and isinstance(chosen, StudentRecipe):
        chosen = replace(chosen, features=replace(chosen.features, epochs=epochs))
    elif epochs and not isinstance(chosen, StudentRecipe):
        chosen = replace(chosen, captions=replace(chosen.captions, epochs=epochs))
        chosen = replace(chosen, least_steps=0) if isinstance(chosen, Recipe) else chosen
    start = "" if chosen.model else Model.load(base or "default").source
    for path in ("word_vectors", "open_images"):  # for workers elsewhere
        options[path] = options[path] and options[path].absolute()
    if options["detector"] and Path(options["detector"]).is_file():
        options["detector"] = str(Path(options["detector"]).absolute())
    read_examples = take_reader(options)
    examples = read_examples(images, captions, boxes)
    if model_captions:
        examples = with_model_captions(examples, read_examples(images, [model_captions], reviewed=False))
    dev_boxes = dev_boxes or (None if dev_images else boxes)
    dev = read_examples(dev_images or images, dev_captions, dev_boxes) if dev_images or dev_captions else []
    options["open_dev"] = read_examples(open_dev_images, open_dev_captions) if open_dev_images else []
    options["texts"] = read_texts([LABELS / "texts.jsonl", *texts]) if synthesises else []
    job = Job(chosen, examples, dev, output.resolve(), base=start, **options).divided()
    with job.claim(), logging_redirect_tqdm():
        if workers or ray_address:
            with ray_session(ray_address):
                from ekphra_training.trainers.ray_train import train_on_ray

                train_on_ray(job, workers or 1)
        else:
            from ekphra_training.trainers.train import train

            train(job)
    if isinstance(model := open_model(output), Model):
        write_templates(model, output)
    click.echo(f"Wrote {model.id} to {output}")
