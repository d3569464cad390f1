"""How a caption's words are chosen."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ekphra.schema.words import split_words

SEARCH = ("beam", "n_best", "sample", "temperature", "seed")
MAX_BEAM = 32
MAX_TERMS, MAX_TERM_LENGTH = 200, 60
MAX_PREFIX_LENGTH, MAX_OPENING_WORDS = 200, 10


@dataclass(frozen=True)
class Decoding:
    beam: int = 3  # 1 is greedy
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int = 0
    words: tuple[str, ...] = ()  # more things to name
    ban: tuple[str, ...] = ()
    prefix: str = ""
    gender_neutral: bool = False

    def __post_init__(self) -> None:
        if not (1 <= self.beam <= MAX_BEAM and 1 <= self.n_best <= MAX_BEAM):
            raise ValueError(f"beam and n_best must be from 1 to {MAX_BEAM}")
        if not 0.01 <= self.temperature <= 10:
            raise ValueError("temperature must be from 0.01 to 10")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to {2**32 - 1}")
        if not self.sample and (self.temperature != 1 or self.seed):
            raise ValueError("temperature and seed apply only when sampling")
        for name in ("words", "ban"):
            object.__setattr__(self, name, _terms(name, getattr(self, name)))
        object.__setattr__(self, "prefix", " ".join(self.prefix.split()))
        if len(self.prefix) > MAX_PREFIX_LENGTH or not self.prefix.isprintable():
            raise ValueError(f"prefix must be at most {MAX_PREFIX_LENGTH} printable characters")
        if len(self.opening) > MAX_OPENING_WORDS:
            raise ValueError(f"prefix may have {MAX_OPENING_WORDS} words after its last punctuation mark")

    def __str__(self) -> str:
        return f"Decoding({', '.join(f'{name}={value!r}' for name, value in self.stated().items())})"

    def stated(self) -> dict[str, Any]:
        """As results give them: the options of the search, and the others only where they are set."""
        return {name: value for name, value in vars(self).items() if name in SEARCH or value != getattr(Decoding, name)}

    @property
    def width(self) -> int:
        """How many captions grow side by side."""
        return self.n_best if self.sample else max(self.beam, self.n_best)

    @property
    def opening(self) -> list[str]:
        """The words that the decoder goes on from: those after the prefix's last punctuation mark."""
        return split_words(re.split(r"[^\w\s'-]|(?<!\w)-", self.prefix)[-1])


def _terms(option: str, given: str | Iterable[str]) -> tuple[str, ...]:
    """Commas, semicolons and line breaks separate them too."""
    text = given if isinstance(given, str) else ",".join(given)
    if len(text) > 2 * MAX_TERMS * MAX_TERM_LENGTH:
        raise ValueError(f"{option} may have {MAX_TERMS} entries")
    terms = tuple(dict.fromkeys(filter(None, (" ".join(part.split()) for part in re.split("[,;\t\r\n]", text)))))
    if len(terms) > MAX_TERMS:
        raise ValueError(f"{option} may have {MAX_TERMS} entries")
    for term in terms:
        if len(term) > MAX_TERM_LENGTH or not term.isprintable() or not split_words(term):
            raise ValueError(f"{option} takes words of up to {MAX_TERM_LENGTH} characters, not {term[:80]!r}")
    return terms
