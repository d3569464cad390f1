"""Trains the papers' recipes, and keeps what each says of the test data in OUTPUT/SET/RECIPE.json.

DATA holds coco, flickr8k and cub. A RUN is SET/RECIPE, or the start of one; by default, all.
"""

import json
import logging
from dataclasses import replace
from pathlib import Path

import click
from PIL import Image

from ekphra.models.model import EmbeddingModel, Model
from ekphra.networks.embedding import JointEmbedding
from ekphra.networks.weights import load_weights
from ekphra.runtimes import select_runtime
from ekphra.schema.options import Decoding
from ekphra.stages import STAGES, DecoderStage
from ekphra_training.data.corpus import extract
from ekphra_training.data.example import Example
from ekphra_training.data.imageless import true_attributes
from ekphra_training.data.readers import read_examples
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.metrics.analyses import nearest_words, novelty
from ekphra_training.metrics.zero_shot import zero_shot
from ekphra_training.recipes import RECIPES
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.train import train

RUNS = [
    *(f"flickr8k/{name}" for name in RECIPES if name.startswith(("show-", "att-", "max-", "con-"))),
    *(f"coco/{name}" for name in RECIPES if name.startswith("obj2text") or name == "show-and-tell"),
    *(f"cub/{name}" for name in RECIPES if "-sje-" in name),
]
SEARCHES = {"beam 1": Decoding(beam=1), "beam 20": Decoding(beam=20, n_best=15), "sampling": Decoding(sample=True)}


def read_split(data: Path, name: str, split: str) -> list[Example]:
    folder = data / name
    if name == "coco":
        captions, boxes = (folder / f"annotations/{kind}_{split}.json" for kind in ("captions", "instances"))
        return read_examples(folder / split, [captions], boxes)
    if name == "flickr8k":
        wanted = set((folder / f"Flickr_8k.{split}Images.txt").read_text().split())
        return [one for one in read_examples(folder / "Images", [folder / "Flickr8k.token.txt"]) if one.id in wanted]
    if not (folder / "cropped").exists():
        crop_birds(folder)
    return [] if split == "dev" else read_examples(folder / "cropped" / split, [folder / "text_c10"])


def crop_birds(folder: Path) -> None:
    """Some classes come cropped, so all must be: framing would otherwise tell the class."""
    names = dict(line.split() for line in (folder / "images.txt").read_text().splitlines())
    unseen = (folder / "testclasses.txt").read_text().split()
    for number, *box in map(str.split, (folder / "bounding_boxes.txt").read_text().splitlines()):
        if (path := folder / "images" / names[number]).exists():
            image, (left, top, width, height) = Image.open(path).convert("RGB"), map(float, box)
            image = image.crop((left, top, min(left + width, image.width), min(top + height, image.height)))
            target = folder / "cropping" / ("test" if path.parent.name in unseen else "train") / names[number]
            target.parent.mkdir(parents=True, exist_ok=True)
            image.resize((256, 256)).save(target, quality=95)
    (folder / "cropping").rename(folder / "cropped")


def observe(model: Model | EmbeddingModel, job: Job, data: Path, name: str) -> dict:
    runtime = select_runtime(job.device)
    test = extract(read_split(data, name, "test"), model.config.encoder, runtime)
    if isinstance(model, EmbeddingModel):
        network = load_weights(JointEmbedding(model.config, model.vocabulary), model).to(runtime.device)
        return {measure: values.tolist() for measure, values in zero_shot(network, test, by_folder=True).items()}

    def results(corpus=test, decoding=Decoding(), stages=STAGES[1:]):
        return predict_corpus(stages, corpus, model, runtime, lambda _, outcome: outcome, decoding)

    written, notes = {"": results()}, {}
    if model.config.name == "show-and-tell":
        written |= {search: results(decoding=decoding) for search, decoding in SEARCHES.items()}
        other = "coco" if name == "flickr8k" else "flickr8k"
        written[f"on {other}"] = results(extract(read_split(data, other, "test"), model.config.encoder, runtime))
        notes["novel, best"] = novelty((one.caption for one in written["beam 20"]), job.examples)
        notes["novel, 15 best"] = novelty(
            (n.caption for one in written["beam 20"] for n in one.candidates), job.examples
        )
        notes |= {word: nearest_words(model, word, 3) for word in ("car", "boy", "street", "horse")}
    if model.config.name == "att-fcn":
        scenes = zip(results(stages=STAGES[1:2]), test.examples, strict=True)
        told = [replace(scene, attributes=true_attributes(example, model)) for scene, example in scenes]
        written["true attributes"] = DecoderStage(model, runtime)(told)
    return {"captions": {variant: [one.caption for one in some] for variant, some in written.items()}, "notes": notes}


def run(data: Path, output: Path, name: str, recipe) -> None:
    examples, dev = (read_split(data, name, split) for split in ("train", "dev"))
    job = Job(recipe, examples, dev, output / name / recipe.model.name, by_folder=name == "cub").divided()
    with job.claim():
        model = train(job)
    job.output.with_suffix(".json").write_text(json.dumps(observe(model, job, data, name)))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@click.argument("wanted", metavar="[RUN]...", nargs=-1)
def main(data: Path, output: Path, wanted: tuple[str, ...]) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ekphra_training").setLevel(logging.INFO)
    for one in RUNS:
        if one.startswith(wanted or "") and not (output / f"{one}.json").exists():
            name, recipe = one.split("/")
            run(data, output, name, RECIPES[recipe])


if __name__ == "__main__":
    main()
