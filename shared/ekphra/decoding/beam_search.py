"""Choosing words from the decoder's probabilities: beam search and sampling, for a whole batch.

It uses only what NumPy and torch share, so that on a GPU a step needs nothing from the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ekphra.decoding.constraints import LogitsProcessor
from ekphra.models.vocabulary import END
from ekphra.runtimes import Graph, padded
from ekphra.schema.features import Array

Captions = list[tuple[tuple[int, ...], float]]  # distinct, with their log probabilities, likeliest first

ODDS = 2**30  # of the likeliest word. Sums of whole numbers are the same in any order.


class Search(ABC):
    """Each image has `width` slots. A slot's caption has ended, or is out of the race, when its score is -inf."""

    def __init__(self, processor: LogitsProcessor, width: int, live: int) -> None:
        self.processor, self.width, self.runtime = processor, width, processor.runtime
        self.arrays, place, batch = self.runtime.arrays, self.runtime.place, self.runtime.batch_size
        self.rows, self.slots = place(np.arange(batch)[:, None]), place(np.tile(np.arange(width), (batch, 1)))
        self.scores = self.arrays.where(self.slots < live, 0, processor.never)
        # The score of each slot's caption, had it ended at each step.
        self.finished = place(np.full((batch, processor.max_words + 1, width), -np.inf, np.float32))

    @abstractmethod
    def advance(self, allowed: Array, position: int) -> tuple[Array, Array]:
        """Update the scores. Return, for each slot, the slot that it goes on from, and its next word."""

    def run(self, step: Graph, state: Sequence[Array]) -> list[Captions]:
        """From the decoder's first state."""
        runtime, join, processor, state = self.runtime, self.arrays.concatenate, self.processor, list(state)
        said, history = runtime.place(np.full((runtime.batch_size, self.width, processor.margin), END)), []
        # The cache only grows, by `width` entries a step. Each slot sees the entries on its own caption's path.
        mask = own = self.slots[..., None] == self.slots[:, None]
        positions = np.arange(processor.max_words + 1).repeat(self.width).reshape(-1, 1, self.width)
        for position, places in enumerate(runtime.place(positions)):
            output, *past = step(said[..., -1], places, mask, *state)
            state[-len(past) :] = past
            history.append(said)
            allowed = processor.apply(said, output, (self.rows[..., None], self.slots[..., None]))
            parents, words = self.advance(allowed, position)
            said = join([said[self.rows, parents], words[..., None]], 2)
            mask = join([mask[self.rows, parents], own], 2)
            if (position + 1) % runtime.steps_unseen == 0 and not (self.scores > processor.never).any():
                break
        return self._ranked(history)

    def _ranked(self, history: list[Array]) -> list[Captions]:
        finished, said = self.runtime.fetch(self.finished), list(map(self.runtime.fetch, history))
        captions: list[dict[tuple[int, ...], float]] = [{} for _ in finished]
        for row, position, slot in np.argwhere(finished > -np.inf).tolist():
            words = tuple(said[position][row, slot, self.processor.margin :].tolist())
            captions[row][words] = float(finished[row, position, slot])
        return [sorted(some.items(), key=lambda caption: -caption[1]) for some in captions]


class BeamSearch(Search):
    def __init__(self, processor: LogitsProcessor, width: int, wanted: Sequence[int]) -> None:
        super().__init__(processor, width, live=1)
        self._last_wanted = self.runtime.place(padded([np.array([count - 1]) for count in wanted], self.runtime))

    def advance(self, allowed: Array, position: int) -> tuple[Array, Array]:
        rows, never, where, join = self.rows, self.processor.never, self.arrays.where, self.arrays.concatenate
        # Scores only fall, so a caption below the wanted finished ones is out of the race.
        finished = self.finished.reshape(len(rows), -1)
        floor = finished[rows, (-finished).argsort(1)[rows, self._last_wanted]]
        ended, totals = allowed[..., END] + self.scores, allowed + self.scores[..., None]
        totals[..., END] = never
        totals, chosen, scores = totals.reshape(len(rows), -1), [], []
        for _ in range(self.width):
            chosen.append(best := totals.argmax(1)[:, None])
            scores.append(totals[rows, best])
            totals[rows, best] = never
        self.finished[:, position] = where((ended > floor) & (ended >= scores[-1]), ended, never)
        best, growing = join(chosen, 1), join(scores, 1)
        self.scores = where(growing > floor, growing, never)
        return best // allowed.shape[2], best % allowed.shape[2]


class Sampling(Search):
    def __init__(
        self, processor: LogitsProcessor, width: int, temperatures: Sequence[float], seeds: Sequence[Sequence[int]]
    ) -> None:
        super().__init__(processor, width, live=width)
        draws = [
            np.random.default_rng(seed).integers(2**62, size=(processor.max_words + 1, width, 1)) for seed in seeds
        ]
        heats = [np.full((1, 1), temperature, np.float32) for temperature in temperatures]
        self._draws, self._temperatures = (self.runtime.place(padded(rows, self.runtime)) for rows in (draws, heats))

    def advance(self, allowed: Array, position: int) -> tuple[Array, Array]:
        arrays, never = self.arrays, self.processor.never
        odds = ODDS * arrays.exp((allowed - arrays.amax(allowed, 2)[..., None]) / self._temperatures)
        reach = arrays.asarray(odds, dtype=arrays.int64).cumsum(2)
        words = (reach <= self._draws[:, position] % reach[..., -1:]).sum(2)
        scores = self.scores + allowed[self.rows, self.slots, words]
        self.finished[:, position] = arrays.where(words == END, scores, never)
        self.scores = arrays.where(words == END, never, scores)
        return self.slots, words
