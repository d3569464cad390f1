"""The words and object labels that a model knows."""

from dataclasses import dataclass
from functools import cached_property

END, UNKNOWN = 0, 1  # END also starts a caption
SPECIAL_WORDS = ("<end>", "<unknown>")
NAME = "<name>"  # the word that stands for a name which the decoder is given

# A caption that stops on one of these has stopped mid-phrase.
FUNCTION_WORDS = frozenset(
    """a an the some its his her their it's of with and or but in on at to for from by into onto near next as while
    that which who is are has have very""".split()  # noqa: SIM905
)

# And so has one that stops on "a" and one of these.
MODIFIERS = frozenset(
    """traffic snow dirt grass hair body soccer tennis fire parking living dining cell teddy cloudy sunny snowy grassy
    wooden large small big little young old white black red blue green yellow brown painted parked stuffed
    tiled fenced crowded""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]  # the decoder's tokens, as they are printed
    labels: tuple[str, ...]  # what the detector names
    attributes: tuple[str, ...]  # the words that the attribute predictor scores
    names: tuple[str, ...] = ()  # what the model has text vectors for
    familiar: int = 0  # how many of those, the first, the decoder says by itself
    kinds: tuple[str, ...] = ()  # of picture, other than photos: a caption for each further vector
    styles: tuple[str, ...] = ()  # likewise, or a caption's start
    phrases: tuple[tuple[str, float], ...] = ()  # the n-grams that the reranker knows, with their CIDEr weights
    merges: tuple[tuple[str, str], ...] = ()  # with these, the tokens are subwords, and a space starts a word

    @cached_property
    def word_ids(self) -> dict[str, int]:
        """The tokens that are whole words, by their lower case."""
        tokens = reversed(list(enumerate(self.words)))  # so that the first spelling wins
        return {word.strip().lower(): n for n, word in tokens if not self.merges or word[0] == " " or word == NAME}

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}
