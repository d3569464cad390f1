"""Choosing words from the decoder's probabilities: beam search and sampling, under the same rules."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ekphra.features import Floats
from ekphra.runtimes import Graph, Runtime
from ekphra.vocabulary import END, FUNCTION_WORDS, MODIFIERS, NAME, UNKNOWN, Vocabulary

Words = tuple[int, ...]


class Rules:
    """Keeps a caption from looping, and from stopping mid-phrase."""

    def __init__(self, vocabulary: Vocabulary, max_words: int) -> None:
        self.max_words, self._vocabulary, self._name = max_words, vocabulary, vocabulary.word_ids.get(NAME, UNKNOWN)
        self._opening, self._naming, self._banned = list[int](), False, dict[Words, list[int]]()
        self._function = frozenset(vocabulary.ids(FUNCTION_WORDS)) - {UNKNOWN}
        pairs = (tuple(vocabulary.ids([article, word])) for article in ("a", "an") for word in MODIFIERS)
        self._unfinished = frozenset(pair for pair in pairs if UNKNOWN not in pair)

    def narrowed(self, opening: Sequence[str], banned: Iterable[Sequence[str]], naming: bool) -> "Rules":
        """For a caption that starts with `opening`, has no `banned` phrase, and with `naming`, says NAME once."""
        rules = copy.copy(self)
        rules._opening, rules._naming, rules._banned = self._vocabulary.ids(opening), naming, defaultdict(list)
        for phrase in map(self._vocabulary.ids, banned):
            if UNKNOWN not in phrase:
                rules._banned[tuple(phrase[:-1])].append(phrase[-1])
        return rules

    def apply(self, words: Words, scores: Floats) -> None:
        """Set the score of each word that may not follow `words` to minus infinity."""
        if len(words) < len(self._opening):
            scores[:] = -np.inf
            scores[self._opening[len(words)]] = 0
            return
        if len(words) == self.max_words:
            scores[END + 1 :] = -np.inf
            return
        owed = self._naming and self._name not in words
        scores[[UNKNOWN] if owed else [UNKNOWN, self._name]] = -np.inf
        if owed or len(words) == len(self._opening) or words[-1] in self._function or words[-2:] in self._unfinished:
            scores[END] = -np.inf
        if len(words) == self.max_words - 1:
            scores[np.arange(len(scores)) != self._name if owed else list(self._function)] = -np.inf
        for start, followers in self._banned.items():
            if words[len(words) - len(start) :] == start:
                scores[followers] = -np.inf
        if words:
            self._forbid_repeats(words, scores)

    def _forbid_repeats(self, words: Words, scores: Floats) -> None:
        last = words[-1]
        scores[last] = -np.inf
        for index in range(len(words) - 1):
            if words[index] == last:
                follower = words[index + 1]
                glue = last in self._function and follower in self._function  # "on a" may come twice
                if not glue or (index and words[index - 1] == words[-2]):
                    scores[follower] = -np.inf


class Search(ABC):
    """Grows one image's captions, a word a step. Live caption `n` is in the decoder's slot `n`."""

    def __init__(self, rules: Rules, width: int, live: int) -> None:
        self.rules, self.width = rules, width
        self.live: list[tuple[Words, float]] = [((), 0.0)] * live
        self.finished: list[tuple[Words, float]] = []

    def advance(self, log_probabilities: Floats) -> list[int]:
        """Extend the live captions, and return the slot that each came from."""
        allowed = log_probabilities[: len(self.live)]
        for row, (words, _) in zip(allowed, self.live, strict=True):
            self.rules.apply(words, row)
        parents, live = [], []
        for slot, word in self.choose(allowed):
            words, score = self.live[slot]
            score += float(allowed[slot, word])
            if word == END:
                self.finished.append((words, score))
            else:
                parents.append(slot)
                live.append(((*words, word), score))
        self.live = live
        return parents

    @abstractmethod
    def choose(self, allowed: Floats) -> list[tuple[int, int]]:
        """The slots to extend, each with its next word."""

    def ranked(self) -> list[tuple[Words, float]]:
        """The distinct finished captions with their log probabilities, likeliest first."""
        return sorted(dict(self.finished).items(), key=lambda caption: -caption[1])


class BeamSearch(Search):
    def __init__(self, rules: Rules, width: int, wanted: int) -> None:
        super().__init__(rules, width, live=1)
        self._wanted = wanted

    def choose(self, allowed: Floats) -> list[tuple[int, int]]:
        totals = (allowed + np.array([[score] for _, score in self.live], np.float32)).ravel()
        # Scores only fall, so a caption below the wanted finished ones is out of the race.
        floor = self.ranked()[self._wanted - 1][1] if len(self.finished) >= self._wanted else -np.inf
        chosen: list[tuple[int, int]] = []
        growing = 0
        while growing < self.width and totals[best := int(totals.argmax())] > floor:
            totals[best] = -np.inf
            chosen.append(divmod(best, allowed.shape[1]))
            growing += chosen[-1][1] != END
        return chosen


class Sampling(Search):
    def __init__(self, rules: Rules, width: int, temperature: float, random: np.random.Generator) -> None:
        super().__init__(rules, width, live=width)
        self._temperature, self._random = temperature, random

    def choose(self, allowed: Floats) -> list[tuple[int, int]]:
        odds = np.exp((allowed - allowed.max(axis=1, keepdims=True)) / self._temperature).cumsum(axis=1, dtype=float)
        draws = self._random.random(len(odds)) * odds[:, -1]
        return [(slot, int(odds[slot].searchsorted(draw, side="right"))) for slot, draw in enumerate(draws)]


def run_searches(searches: Sequence[Search], step: Graph, state: Sequence[Any], runtime: Runtime) -> None:
    """Drive searches of one width to their end, from the decoder's first state."""
    width, steps, state = searches[0].width, searches[0].rules.max_words + 1, list(state)
    words = np.full((runtime.batch_size, width), END, np.int64)
    # The cache only grows, by `width` entries a step. Each slot sees the entries on its own caption's path.
    visible = np.tile(np.eye(width, dtype=bool), (runtime.batch_size, 1, steps))
    for position in range(steps):
        seen = (position + 1) * width
        output, *past = step(words, np.array([[position]], np.int64), visible[:, :, :seen].copy(), *state)
        state[-len(past) :] = past
        for row, (search, log_probabilities) in enumerate(zip(searches, runtime.fetch(output), strict=False)):
            if search.live and (parents := search.advance(log_probabilities)):
                words[row, : len(parents)] = [caption[-1] for caption, _ in search.live]
                visible[row, : len(parents), :seen] = visible[row, parents, :seen]
        if not any(search.live for search in searches):
            return
