"""The words and object labels that a model knows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

END, UNKNOWN = 0, 1  # END also starts a caption
SPECIAL_WORDS = ("<end>", "<unknown>")

# A caption that stops on one of these has stopped mid-phrase.
FUNCTION_WORDS = frozenset(
    """a an the some its his her their it's of with and or but in on at to for from by into onto near next as while
    that which who is are has have very""".split()  # noqa: SIM905
)
WORD = re.compile(r"[^\W_]+(?:[-'][^\W_]+)*")


def split_words(text: str) -> list[str]:
    return WORD.findall(text.lower())


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]  # as they are printed; they are looked up in lower case
    labels: tuple[str, ...]  # what the detector names
    attributes: tuple[str, ...]  # the words that the attribute predictor scores

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word.lower(): index for index, word in enumerate(self.words)}

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def encode(self, text: str) -> list[int]:
        return [self.word_ids.get(word, UNKNOWN) for word in split_words(text)]

    def sentence(self, ids: Iterable[int]) -> str:
        text = " ".join(self.words[index] for index in ids)
        return f"{text[:1].upper()}{text[1:]}."
