"""How a caption's words are chosen."""

from dataclasses import dataclass

MAX_BEAM = 32


@dataclass(frozen=True)
class Decoding:
    beam: int = 3  # 1 is greedy
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (1 <= self.beam <= MAX_BEAM and 1 <= self.n_best <= MAX_BEAM):
            raise ValueError(f"beam and n_best must be from 1 to {MAX_BEAM}")
        if not 0.01 <= self.temperature <= 10:
            raise ValueError("temperature must be from 0.01 to 10")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to {2**32 - 1}")
        if not self.sample and (self.temperature != 1 or self.seed):
            raise ValueError("temperature and seed apply only when sampling")

    @property
    def width(self) -> int:
        """How many captions grow side by side."""
        return self.n_best if self.sample else max(self.beam, self.n_best)
