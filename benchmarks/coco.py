"""A split of COCO, as the training page lays it out."""

from pathlib import Path

import click

from ekphra_training.data.example import Example
from ekphra_training.data.readers import read_examples

data_argument = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))


def read_split(data: Path, split: str) -> list[Example]:
    captions, boxes = (data / f"coco/annotations/{kind}_{split}.json" for kind in ("captions", "instances"))
    return read_examples(data / "coco" / split, [captions], boxes)
