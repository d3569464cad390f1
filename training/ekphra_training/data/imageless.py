"""Records that have boxes and captions but no image. They teach the decoder wording for scarce subjects."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ekphra.models.model import Model
from ekphra.schema.features import Features
from ekphra.schema.items import Scene
from ekphra.schema.results import Attribute, Object
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example

SMALLEST_AREA = 0.01  # the detector rarely finds less
AGREEING = 2  # a word that only one caption uses would give that caption away


def find_imageless(examples: Sequence[Example]) -> list[Example]:
    return [one for one in examples if one.objects and len(one.captions) >= AGREEING and not one.has_image]


def stand_in(example: Example, features: Features, model: Model) -> Scene:
    """Evidence in the shape of what the stages would have found."""
    sizes = ((one.box.width * one.box.height, one) for one in example.objects or ())
    objects = [
        replace(one, score=min(0.3 + math.sqrt(area), 0.9))
        for area, one in sorted(sizes, key=lambda pair: -pair[0])
        if area >= SMALLEST_AREA and one.label in model.vocabulary.label_ids
    ]
    return Scene(model.id, features, tuple(objects), true_attributes(example, model))


def as_detected(example: Example, model: Model, random: np.random.Generator) -> tuple[Object, ...]:
    """True boxes as the detector might give them: it misses more of the small ones, and is less sure of them."""
    assert model.config.detector
    scored = (
        replace(one, score=min(random.normal(0.1 + 1.3 * math.sqrt(one.box.width * one.box.height), 0.15), most))
        for one in example.objects or ()
        if one.label in model.vocabulary.label_ids and (most := random.uniform(0.45, 0.9))
    )
    kept = (one for one in scored if one.score >= model.config.detector.threshold + 0.05)
    return tuple(sorted(kept, key=lambda one: -one.score))


def true_attributes(example: Example, model: Model) -> tuple[Attribute, ...]:
    uses = Counter(word for caption in example.captions for word in dict.fromkeys(split_words(caption)))
    return tuple(
        Attribute(word, count / (len(example.captions) + 1))
        for word, count in uses.most_common()
        if count >= AGREEING and word in model.vocabulary.attributes
    )
