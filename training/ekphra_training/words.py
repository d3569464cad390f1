"""Choosing a vocabulary from training data."""

from collections import Counter
from collections.abc import Sequence

from ekphra.vocabulary import FUNCTION_WORDS, SPECIAL_WORDS, Vocabulary, split_words
from ekphra_training.coco import Example

# Frequent, but they say nothing of a picture by themselves.
NOT_ATTRIBUTES = FUNCTION_WORDS | frozenset(
    """about above across after against all along also among another around be been behind being below beneath beside
    between both can do down during each front he here him image inside it just like many not off one other others out
    over photo picture she so them there these they this those through together top toward towards under underneath up
    was were what when where""".split()  # noqa: SIM905
)


def build_vocabulary(examples: Sequence[Example], least_count: int, attributes: int) -> Vocabulary:
    counts = Counter(word for example in examples for text in example.captions for word in split_words(text))
    words = sorted((word for word in counts if counts[word] >= least_count), key=lambda word: (-counts[word], word))
    labels = sorted({found.label for example in examples for found in example.objects or ()})
    telling = [word for word in words if word not in NOT_ATTRIBUTES and len(word) > 1]
    if len(telling) < 30 or not labels:
        raise ValueError(f"too little data: it has {len(labels)} object labels and {len(telling)} frequent words")
    return Vocabulary((*SPECIAL_WORDS, *words), tuple(labels), tuple(telling[:attributes]))
