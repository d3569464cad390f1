"""Between text and a decoder's tokens: whole words in lower case, or subwords that keep any text as it is written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from ekphra.models.vocabulary import NAME, UNKNOWN, Vocabulary
from ekphra.schema.words import split_words

BYTES = tuple(f"<0x{byte:02X}>" for byte in range(256))  # for characters that have no token

# A token stays within a word, a run of punctuation, or a run of one of the scripts that are written with no spaces.
_LETTERS = r"[\p{L}\p{M}\p{N}&&[^\p{Han}\p{Hiragana}\p{Katakana}]]+"
PIECE = (
    rf" ?(?:\p{{Han}}+|\p{{Hiragana}}+|[\p{{Katakana}}ー]+|{_LETTERS}(?:[-']{_LETTERS})*|[^\s\p{{L}}\p{{M}}\p{{N}}]+)"
)


class WordTokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def encode(self, text: str) -> list[int]:
        return self.encode_words(split_words(text))

    def encode_words(self, words: Iterable[str]) -> list[int]:
        """For words in lower case, of which NAME may be one."""
        return [self._vocabulary.word_ids.get(word, UNKNOWN) for word in words]

    def decode(self, tokens: Iterable[int]) -> str:
        return " ".join(self._vocabulary.words[token] for token in tokens)

    def spellings(self, words: Sequence[str]) -> list[list[int]]:
        """The ways in which the decoder would write a phrase."""
        return [tokens] if UNKNOWN not in (tokens := self.encode_words(words)) else []


class SubwordTokenizer(WordTokenizer):
    def __init__(self, vocabulary: Vocabulary) -> None:
        from tokenizers import decoders, models

        super().__init__(vocabulary)
        ids = {token: index for index, token in enumerate(vocabulary.words)}
        self._bpe = splitting(models.BPE(ids, list(vocabulary.merges), byte_fallback=True, ignore_merges=True))
        self._bpe.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])

    def encode(self, text: str) -> list[int]:
        return self._bpe.encode(f" {text}").ids

    def encode_words(self, words: Iterable[str]) -> list[int]:
        known = self._vocabulary.word_ids
        return [token for word in words for token in ([known[word]] if word in known else self.encode(word))]

    def decode(self, tokens: Iterable[int]) -> str:
        return self._bpe.decode(list(tokens)).replace(NAME, f" {NAME}").removeprefix(" ")

    def spellings(self, words: Sequence[str]) -> list[list[int]]:
        text = " ".join(words)
        written = [self.encode_words(words), *map(self.encode, (text, text.capitalize(), text.title()))]
        return [list(one) for one in {*map(tuple, written), *((token,) for token in self._cases.get(f" {text}", ()))}]

    @cached_property
    def _cases(self) -> dict[str, list[int]]:
        cases = defaultdict(list)
        for index, token in enumerate(self._vocabulary.words):
            cases[token.lower()].append(index)
        return cases


def splitting(model: Any) -> Any:
    """A `tokenizers.Tokenizer` that cuts text into pieces before the model sees it."""
    from tokenizers import Regex, Tokenizer, pre_tokenizers

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(PIECE), "isolated")
    return tokenizer


def tokenizer_of(vocabulary: Vocabulary) -> WordTokenizer:
    return (SubwordTokenizer if vocabulary.merges else WordTokenizer)(vocabulary)
