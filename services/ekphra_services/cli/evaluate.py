"""`ekphra eval` and `ekphra neighbours`."""

import json
from pathlib import Path
from typing import Any

import click

from ekphra.system.extras import require_extra
from ekphra_services.cli.examples import DATA_SET, example_options, take_reader
from ekphra_services.cli.options import (
    FILE,
    by_folder_option,
    decoding_options,
    escalation_options,
    model_options,
    take_decoding,
)


@click.command("eval")
@click.option("--captions", type=DATA_SET, multiple=True, help="The references, as train reads them.")
@click.option("--results", type=FILE, help="Score this COCO results file.")
@click.option("--images", type=DATA_SET, help="Score the model on this folder or data set.")
@click.option("--boxes", type=FILE, help="A COCO instances file: adds AP50, CHAIR, and CIDEr without people.")
@click.option("--training-captions", type=DATA_SET, multiple=True, help="Adds the share of captions that these lack.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Keep the captions as a results file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@example_options
@by_folder_option
@model_options
@escalation_options
@decoding_options
def evaluate(
    captions: tuple[str, ...],
    results: Path | None,
    images: str | None,
    boxes: Path | None,
    training_captions: tuple[str, ...],
    save: Path | None,
    as_json: bool,
    by_folder: bool,
    model: str,
    detector: str | None,
    **options: Any,
) -> None:
    """Score a model or a results file: BLEU, METEOR, ROUGE-L and CIDEr, times 100. It needs Java.

    A model of layouts is scored on --boxes, and a joint embedding by zero-shot top-1 and AP@50.
    """
    if save and save.exists():
        raise click.BadParameter(f"{save} exists", param_hint="--save")
    require_extra("train", "ekphra eval")

    from ekphra.models.model import EmbeddingModel, open_model
    from ekphra_training.data.readers.coco import read_results, write_results
    from ekphra_training.metrics import scoring
    from ekphra_training.metrics.analyses import novelty
    from ekphra_training.metrics.average_precision import average_precision

    opened = open_model(model, detector)
    layouts = not isinstance(opened, EmbeddingModel) and opened.config.needs_layout
    if not (captions or images):
        raise click.UsageError("give --images, --captions or both")
    if bool(results) == bool(boxes if layouts else images) and (results or layouts):
        raise click.UsageError(f"give either --results or {'--boxes' if layouts else '--images'}")
    read_examples = take_reader(options)
    examples = read_examples(images, captions, boxes)
    examples = [one for one in examples if one.split == "test"] or examples
    if isinstance(opened, EmbeddingModel):
        return _print(scoring.score_embedding(opened, examples, by_folder, options["device"]), as_json)

    scoring.require_java()
    answers = [] if results else scoring.caption_examples(opened, examples, take_decoding(options), **options)
    written = (
        read_results(results)
        if results
        else {one.id: answer.caption for one, answer in zip(examples, answers, strict=True)}
    )
    if save:
        write_results(save, written)
    confidences = {one.id: answer.confidence for one, answer in zip(examples, answers, strict=False)}
    scores = scoring.score_captions(written, examples, confidences)
    if answers and boxes and opened.config.detector:
        scores |= average_precision([answer.objects for answer in answers], examples)
    if training_captions:
        training = read_examples(None, training_captions, reviewed=False)
        scores["novel"] = novelty(written.values(), training)
        if candidates := [one.caption for answer in answers for one in answer.candidates]:
            scores["novel in the n best"] = novelty(candidates, training)
    return _print(scores, as_json)


@click.command()
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@click.option("--model", default="default", show_default=True, help="A built-in name, a folder or a hub id.")
def neighbours(words: tuple[str, ...], model: str) -> None:
    """List each word's nearest neighbours in a model's word embedding."""
    require_extra("train", "ekphra neighbours")

    from ekphra.models.model import Model
    from ekphra_training.metrics.analyses import nearest_words

    loaded = Model.load(model)
    for word in words:
        click.echo(f"{word}: {', '.join(nearest_words(loaded, word))}")


def _print(scores: dict[str, float], as_json: bool) -> None:
    rounded = {name: round(value, 1) for name, value in scores.items()}
    click.echo(json.dumps(rounded) if as_json else "\n".join(f"{name:<30}{one:>7}" for name, one in rounded.items()))
