"""The names that a model is given, and where captions use them."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from ekphra.models.vocabulary import NAME
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example
from ekphra_training.vocab.words import NOT_ATTRIBUTES

FAMILIAR = 1 / 800  # of the captions: a name that is used so often, the decoder says by itself
LONGEST = 4  # words in a name
ARTICLES = frozenset(["a", "an", "the", "his", "her"])

Caption = tuple[str, ...]


def listed_names() -> list[str]:
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    return [name for line in lines if line and not line.startswith("#") for name in line.split(", ")]


class Mentions:
    def __init__(self, names: Iterable[str], examples: Sequence[Example]) -> None:
        self._names = {tuple(split_words(name)): name for name in names}
        self.find = functools.cache(self._find)
        texts = [text for example in examples for text in example.captions]
        self.counts = Counter(name for text in texts for name in self.find(text))
        self.familiar = [name for name in self._names.values() if self.counts[name] >= FAMILIAR * len(texts)]

    def draw(self, texts: Sequence[str]) -> tuple[str, list[Caption]] | None:
        """One of the captions' names, a rare one sooner; and the captions that use it, with NAME in its place."""
        if not (names := list(dict.fromkeys(name for text in texts for name in self.find(text)))):
            return None
        name = names[int(torch.multinomial(torch.tensor([self.counts[one] + 20.0 for one in names]).rsqrt(), 1))]
        return name, [self.find(text)[name] for text in texts if name in self.find(text)]

    def _find(self, text: str) -> dict[str, Caption]:
        """Only where a name is a noun by itself: not in "an orange cat" or "a pizza box"."""
        words, found, start = tuple(split_words(text)), dict[str, Caption](), 0
        while start < len(words):
            end = next((n for n in range(start + LONGEST, start, -1) if words[start:n] in self._names), start)
            ends = end >= len(words) or words[end] in NOT_ATTRIBUTES or words[end].endswith(("ing", "ed", "s"))
            if end > start and ends and ARTICLES & set(words[max(start - 3, 0) : start]):
                found.setdefault(self._names[words[start:end]], (*words[:start], NAME, *words[end:]))
            start = max(end, start + 1)
        return found
