"""Which images to train on first, when there isn't time to encode them all."""

import math
from collections import Counter
from collections.abc import Sequence

from ekphra_training.data.example import Example


def most_useful_first(examples: Sequence[Example]) -> list[Example]:
    """Those with the most captions lead. Among equals, rare subjects get a larger share than they have in the data."""
    labels = [{found.label for found in example.objects or ()} for example in examples]
    frequency = Counter(label for some in labels for label in some)
    subjects = [min(sorted(some), key=frequency.__getitem__, default="") for some in labels]
    sizes, seen = Counter(subjects), Counter[str]()
    ranks = []
    for example, subject in zip(examples, subjects, strict=True):
        seen[subject] += 1
        ranks.append((-len(example.captions), seen[subject] / math.sqrt(sizes[subject])))
    return [examples[index] for index in sorted(range(len(examples)), key=ranks.__getitem__)]
