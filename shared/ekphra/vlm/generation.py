"""Logits processors for hub models. Each treats a row as it would if the row were alone in its batch."""

import zlib
from collections.abc import Mapping, Sequence

import torch
import transformers

from ekphra.vlm.base import Question

LONGEST_REPEAT = 6  # tokens


def word_starts(vocabulary: Mapping[str, int], size: int) -> torch.Tensor:
    """For each token, whether it starts a word, as byte-level BPE and SentencePiece mark that."""
    starts = torch.zeros(max(size, max(vocabulary.values()) + 1), dtype=torch.bool)
    starts[[index for token, index in vocabulary.items() if token.startswith(("Ġ", "▁", " "))]] = True
    return starts


class NoLoops:
    """Forbids a word that would go on repeating a run of the answer.

    transformers' own rule also forbids quoting the prompt, and misspells a word by forbidding its second half.
    """

    def __init__(self, start: int, starts_word: torch.Tensor) -> None:
        self._start, self._starts_word = start, starts_word

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        said = tokens[:, self._start :]
        if said.shape[1] <= LONGEST_REPEAT:
            return scores
        runs = said.unfold(1, LONGEST_REPEAT + 1, 1)
        repeats = (runs[..., :-1] == said[:, None, -LONGEST_REPEAT:]).all(dim=-1) & self._starts_word[runs[..., -1]]
        return scores.scatter_add(1, runs[..., -1], torch.where(repeats, -torch.inf, 0.0).to(scores.dtype))


class SeededSampling:
    """Adds Gumbel noise, so that the best token is a sample. Each image has a generator of its own."""

    def __init__(self, questions: Sequence[Question], top_k: int, top_p: float) -> None:
        options = questions[0].options
        self._temperature = options.temperature
        self._generators = [torch.Generator().manual_seed(zlib.crc32(one.jpeg, options.seed)) for one in questions]
        self._filters = transformers.LogitsProcessorList()
        if top_k > 0:
            self._filters.append(transformers.TopKLogitsWarper(top_k))
        if top_p < 1:
            self._filters.append(transformers.TopPLogitsWarper(top_p))

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        draws = torch.stack([torch.empty(scores.shape[1]).exponential_(generator=one) for one in self._generators])
        return self._filters(tokens, scores / self._temperature) - draws.to(scores.device).log()
