"""Which words may come next. They are applied to a whole batch, on the device that holds the scores."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ekphra.language.english import plural
from ekphra.language.tokenizer import tokenizer_of
from ekphra.models.vocabulary import END, FUNCTION_WORDS, MODIFIERS, NAME, UNKNOWN, Vocabulary
from ekphra.runtimes import Runtime, padded
from ekphra.schema.features import Array

ANY = -1  # in place of a word


@dataclass(frozen=True)
class Constraints:
    """One image's captions start with `opening`, have no `banned` phrase, and with `naming`, say NAME once."""

    opening: Sequence[str] = ()
    banned: Sequence[Sequence[str]] = ()
    naming: bool = False


class LogitsProcessor:
    """Keeps a caption to its constraints, from looping, and from stopping mid-phrase."""

    margin: int  # how many ENDs must stand before each caption, so that there is always something to look back at
    _longest_opening: int
    _banned: Array  # (batch, 1, phrases, margin + 1), each phrase at the right end
    _openings: Array
    _naming: Array
    _opened: Array

    def __init__(self, vocabulary: Vocabulary, max_words: int, runtime: Runtime, may_repeat: bool = False) -> None:
        """No pair of tokens comes twice, nor among subwords does a noun. With `may_repeat`, no run of four does."""
        self.tokenizer, self._may_repeat = tokenizer_of(vocabulary), may_repeat
        self.max_words, self.runtime, self._vocabulary = max_words, runtime, vocabulary
        self._name = vocabulary.word_ids.get(NAME, UNKNOWN)
        self._words = runtime.place(np.arange(len(vocabulary.words)))
        self._function, self._article, self._modifier = map(self._table, (FUNCTION_WORDS, ("a", "an"), MODIFIERS))
        nouns = set(vocabulary.attributes) - MODIFIERS if vocabulary.merges and not may_repeat else set()
        self._once, self._plural = self._table(nouns), self._table(nouns & set(map(plural, nouns)) - {"sports"})
        self.never = runtime.place(np.array(-np.inf, np.float32))

    def narrowed(self, constraints: Sequence[Constraints]) -> Self:
        """For one batch."""
        processor, starts = copy.copy(self), [self.opening(own.opening) for own in constraints]
        bans = [[one for phrase in own.banned for one in self.tokenizer.spellings(phrase)] for own in constraints]
        processor.margin = max([3, *(len(phrase) - 1 for phrases in bans for phrase in phrases)])
        banned = np.full((len(constraints), 1, 1 + max(map(len, bans)), processor.margin + 1), ANY)
        banned[..., -1] = UNKNOWN
        openings = np.full((len(constraints), 1, self.max_words), ANY)
        for row, (start, phrases) in enumerate(zip(starts, bans, strict=True)):
            openings[row, 0, : len(start)] = start
            for slot, phrase in enumerate(phrases):
                banned[row, 0, slot, -len(phrase) :] = phrase
        processor._longest_opening = max(map(len, starts))
        naming, opened = (
            np.array([[[one.naming]] for one in constraints]),
            np.array([[[len(start)]] for start in starts]),
        )
        processor._banned, processor._openings, processor._naming, processor._opened = (
            self.runtime.place(padded(list(rows), self.runtime)) for rows in (banned, openings, naming, opened)
        )
        return processor

    def opening(self, words: Sequence[str]) -> list[int]:
        """The tokens that a caption goes on from, which leave it room."""
        return self.tokenizer.encode_words(words)[-max(self.max_words * 3 // 4, 1) :]

    def apply(self, said: Array, scores: Array, slots: tuple[Array, Array]) -> Array:
        """`scores` (batch, width, words), with minus infinity for each word that may not follow what was `said`."""
        where, length = self.runtime.arrays.where, said.shape[2] - self.margin
        if length == self.max_words:
            return where(self._words == END, scores, self.never)
        last, before = said[..., -1:], said[..., -2:-1]
        owed = self._naming & (said != self._name).all(2)[..., None]
        described = self._article[before] & self._modifier[last]
        unfinished = self._function[last] | described
        starts = self._banned[..., :-1]
        begun = ((starts == said[:, :, None, -self.margin :]) | (starts == ANY)).all(3)
        forbidden = [
            *self._repeats(said),
            where(owed, UNKNOWN, self._name),
            where(owed | unfinished | (self._opened == length), END, UNKNOWN),
            where(begun, self._banned[..., -1], UNKNOWN),
        ]
        scores[*slots, self.runtime.arrays.concatenate(forbidden, 2)] = self.never
        scores = where((self._article[last] | described) & self._plural, self.never, scores)
        if length == self.max_words - 1:
            scores = where(where(owed, self._words != self._name, self._function), self.never, scores)
        if length < self._longest_opening:
            given = self._openings[..., length, None]
            scores = where(given == ANY, scores, where(self._words == given, 0, self.never))
        return scores

    def _repeats(self, said: Array) -> list[Array]:
        where, last, followers = self.runtime.arrays.where, said[..., -1:], said[..., 3:]
        pair, triple = said[..., 2:-1] == last, said[..., 1:-2] == said[..., -2:-1]
        if self._may_repeat:
            return [where(pair & triple & (said[..., :-3] == said[..., -3:-2]), followers, UNKNOWN)]
        glue = self._function[last] & self._function[followers] & ~triple  # "on a" may come twice
        return [last, where(pair & ~glue | self._once[followers], followers, UNKNOWN)]

    def _table(self, words: Iterable[str]) -> Array:
        table = np.zeros(len(self._vocabulary.words), bool)
        table[[self._vocabulary.word_ids.get(word, UNKNOWN) for word in words]] = True
        table[UNKNOWN] = False
        return self.runtime.place(table)
