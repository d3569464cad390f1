"""Which words may come next. They are applied to a whole batch, on the device that holds the scores."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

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
    """Keeps a caption to its own, from looping, and from stopping mid-phrase."""

    margin: int  # how many ENDs must stand before each caption, so that there is always something to look back at
    _longest_opening: int
    _banned: Array  # (batch, 1, phrases, margin + 1), each phrase at the right end
    _openings: Array
    _naming: Array
    _opened: Array

    def __init__(self, vocabulary: Vocabulary, max_words: int, runtime: Runtime) -> None:
        self.max_words, self.runtime, self._vocabulary = max_words, runtime, vocabulary
        self._name = vocabulary.word_ids.get(NAME, UNKNOWN)
        self._words = runtime.place(np.arange(len(vocabulary.words)))
        self._function, self._article, self._modifier = map(self._table, (FUNCTION_WORDS, ("a", "an"), MODIFIERS))
        self.never = runtime.place(np.array(-np.inf, np.float32))

    def narrowed(self, constraints: Sequence[Constraints]) -> Self:
        """For one batch."""
        processor, ids = copy.copy(self), self._vocabulary.ids
        bans = [[phrase for phrase in map(ids, own.banned) if UNKNOWN not in phrase] for own in constraints]
        processor.margin = max([2, *(len(phrase) - 1 for phrases in bans for phrase in phrases)])
        banned = np.full((len(constraints), 1, 1 + max(map(len, bans)), processor.margin + 1), ANY)
        banned[..., -1] = UNKNOWN
        openings = np.full((len(constraints), 1, self.max_words), ANY)
        for row, (own, phrases) in enumerate(zip(constraints, bans, strict=True)):
            openings[row, 0, : len(own.opening)] = ids(own.opening)
            for slot, phrase in enumerate(phrases):
                banned[row, 0, slot, -len(phrase) :] = phrase
        processor._longest_opening = max(len(own.opening) for own in constraints)
        naming, opened = (
            np.array([[[one.naming]] for one in constraints]),
            np.array([[[len(one.opening)]] for one in constraints]),
        )
        processor._banned, processor._openings, processor._naming, processor._opened = (
            self.runtime.place(padded(list(rows), self.runtime)) for rows in (banned, openings, naming, opened)
        )
        return processor

    def apply(self, said: Array, scores: Array, slots: tuple[Array, Array]) -> Array:
        """`scores` (batch, width, words), with minus infinity for each word that may not follow what was `said`."""
        where, length = self.runtime.arrays.where, said.shape[2] - self.margin
        if length == self.max_words:
            return where(self._words == END, scores, self.never)
        last, before = said[..., -1:], said[..., -2:-1]
        owed = self._naming & (said != self._name).all(2)[..., None]
        unfinished = self._function[last] | (self._article[before] & self._modifier[last])
        starts = self._banned[..., :-1]
        begun = ((starts == said[:, :, None, -self.margin :]) | (starts == ANY)).all(3)
        followers = said[..., 2:]
        glue = self._function[last] & self._function[followers] & (said[..., :-2] != before)  # "on a" may come twice
        forbidden = [
            last,
            where(owed, UNKNOWN, self._name),
            where(owed | unfinished | (self._opened == length), END, UNKNOWN),
            where(begun, self._banned[..., -1], UNKNOWN),
            where((said[..., 1:-1] == last) & ~glue, followers, UNKNOWN),
        ]
        scores[*slots, self.runtime.arrays.concatenate(forbidden, 2)] = self.never
        if length == self.max_words - 1:
            scores = where(where(owed, self._words != self._name, self._function), self.never, scores)
        if length < self._longest_opening:
            given = self._openings[..., length, None]
            scores = where(given == ANY, scores, where(self._words == given, 0, self.never))
        return scores

    def _table(self, words: Iterable[str]) -> Array:
        table = np.zeros(len(self._vocabulary.words), bool)
        table[self._vocabulary.ids(words)] = True
        table[UNKNOWN] = False
        return self.runtime.place(table)
