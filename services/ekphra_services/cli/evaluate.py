"""`ekphra eval`."""

import json
from pathlib import Path
from typing import Any

import click

from ekphra_services.cli.options import FILE, FOLDER, decoding_options, model_options, require_extra


@click.command("eval")
@click.option("--captions", type=FILE, required=True, help="The references: a COCO captions file.")
@click.option("--results", type=FILE, help="Score this COCO results file.")
@click.option("--images", type=FOLDER, help="Score the model on the images in this folder.")
@click.option("--boxes", type=FILE, help="A COCO instances file: adds AP50, and CIDEr with and without people.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Keep the captions as a results file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@model_options
@decoding_options
def evaluate(
    captions: Path,
    results: Path | None,
    images: Path | None,
    boxes: Path | None,
    save: Path | None,
    as_json: bool,
    model: str,
    device: str,
    threads: int | None,
    **options: Any,
) -> None:
    """Score a model or a results file: BLEU, METEOR, ROUGE-L and CIDEr, times 100. It needs Java."""
    if bool(results) == bool(images):
        raise click.UsageError("give either --results or --images")
    if save and save.exists():
        raise click.BadParameter(f"{save} exists", param_hint="--save")
    require_extra("train")

    from ekphra.captioner import Captioner
    from ekphra_training.average_precision import average_precision
    from ekphra_training.coco import read_examples, read_results, write_results
    from ekphra_training.scoring import caption_examples, require_java, score_captions

    require_java()
    examples = [example for example in read_examples(images or Path(), captions, boxes) if example.captions]
    detection = {}
    if results:
        written = read_results(results)
    else:
        answers = caption_examples(Captioner(model, device=device, threads=threads), examples, **options)
        written = {example.id: answer.caption for example, answer in zip(examples, answers, strict=True)}
        detection = average_precision([answer.objects for answer in answers], examples) if boxes else {}
    if save:
        write_results(save, written)
    scores = {name: round(value, 1) for name, value in (score_captions(written, examples) | detection).items()}
    click.echo(json.dumps(scores) if as_json else "\n".join(f"{name:<22}{value:>7}" for name, value in scores.items()))
