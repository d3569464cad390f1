"""A detector's AP50, by COCO's own evaluator."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import astuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ekphra.schema.results import Object
from ekphra_training.data.example import Example

SMALLEST_AREA = {"AP50": 0.0, "AP50-large": 0.05}  # as a share of the picture


def average_precision(found: Sequence[Sequence[Object]], examples: Sequence[Example]) -> dict[str, float]:
    pairs = [(objects, one.objects) for objects, one in zip(found, examples, strict=True) if one.objects is not None]
    labels = sorted({one.label for _, truth in pairs for one in truth})
    if not labels:
        raise ValueError("no image to score has boxes")
    with redirect_stdout(io.StringIO()):  # the evaluator prints its progress
        evaluation = COCOeval(*(_index([pair[side] for pair in pairs], labels) for side in (1, 0)), "bbox")
        evaluation.params.iouThrs, evaluation.params.maxDets = np.array([0.5]), [100]
        evaluation.params.areaRng = [[smallest, np.inf] for smallest in SMALLEST_AREA.values()]
        evaluation.evaluate()
        evaluation.accumulate()
    by_area = np.moveaxis(evaluation.eval["precision"], 3, 0)  # -1 for a label with no object of that size
    return {
        name: 100 * float(precision[precision >= 0].mean())
        for name, precision in zip(SMALLEST_AREA, by_area, strict=True)
        if (precision >= 0).any()
    }


def _index(layouts: Sequence[Sequence[Object]], labels: list[str]) -> COCO:
    objects = [(image, one) for image, layout in enumerate(layouts) for one in layout if one.label in labels]
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(layouts))],
        "categories": [{"id": category} for category in range(len(labels))],
        "annotations": [
            {"id": number, "image_id": image, "category_id": labels.index(one.label), "iscrowd": 0}
            | {"score": one.score, "bbox": list(astuple(one.box)), "area": one.box.width * one.box.height}
            for number, (image, one) in enumerate(objects, 1)
        ],
    }
    index.createIndex()
    return index
