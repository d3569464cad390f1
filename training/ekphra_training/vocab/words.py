"""Choosing a vocabulary from training data, and its first vectors."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ekphra.models.vocabulary import FUNCTION_WORDS, SPECIAL_WORDS, Vocabulary
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example
from ekphra_training.data.sources import PLAIN
from ekphra_training.metrics.cider import Cider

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
    if len(telling) < 30:
        raise ValueError(f"too little data to train from nothing: only {len(telling)} words are frequent")
    return Vocabulary((*SPECIAL_WORDS, *words), tuple(labels), tuple(telling[:attributes]))


def best_described(examples: Sequence[Example]) -> list[Example]:
    """The fifth with the most captions, whose word weights are closest to those of a set that is scored."""
    return sorted(examples, key=lambda one: -len(one.references))[: max(len(examples) // 5, 2000)]


def common_phrases(examples: Sequence[Example], count: int) -> tuple[tuple[str, float], ...]:
    main = best_described([example for example in examples if not example.source])
    described = [*main, *(example for example in examples if example.source == PLAIN)]
    weights = Cider([list(map(split_words, one.references)) for one in described]).weights
    return tuple(
        (phrase, round(weights[phrase], 2)) for phrase in sorted(sorted(weights), key=weights.__getitem__)[:count]
    )


def read_word_vectors(path: Path, vocabulary: Vocabulary) -> dict[int, list[float]]:
    """By word id, from a GloVe file: on each line a word, and then its numbers."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        rows = (line.rstrip().split(" ") for line in file)
        wanted = [row for row in rows if row[0] in vocabulary.word_ids and len(row) > 2]
    size = min(map(len, wanted), default=0)  # a longer row is a phrase's
    try:
        vectors = {vocabulary.word_ids[row[0]]: [float(one) for one in row[1:]] for row in wanted if len(row) == size}
    except ValueError as error:
        raise ValueError(f"{path} isn't a GloVe file: {error}") from error
    if not vectors:
        raise ValueError(f"{path} has a vector for none of the captions' words")
    return vectors
