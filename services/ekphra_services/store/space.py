"""The two ways to put images and texts in one space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ekphra.config import EncoderConfig
from ekphra.english import split_words
from ekphra.errors import ModelError
from ekphra.features import Features, Floats
from ekphra.judging import Phrases
from ekphra.model import Model
from ekphra.parallel import batches
from ekphra.runtimes import run_rows, select_runtime
from ekphra.text import TextTower

JUDGE_SHARE = 0.003


class TowerSpace:
    name = "encoder's text tower"

    def __init__(self, encoder: EncoderConfig, device: str) -> None:
        self._runtime, model = select_runtime(device), Model.load()
        self._tower, self._phrases = TextTower(encoder, self._runtime), Phrases(model.vocabulary)
        self._judge = self._runtime.head(model, "judge") if model.config.encoder == encoder else None

    def text(self, description: str) -> Floats:
        return self._tower([description])[0]

    def amend(self, description: str, images: Sequence[Features]) -> np.ndarray:
        """What to add to these images' scores: how much sooner people would use the description's phrases of each."""
        if not (self._judge and images):
            return np.zeros(len(images))
        columns, values = self._phrases.vector(split_words(description))
        runs = batches((one.tokens() for one in images), self._runtime.batch_size)
        foreseen = np.array([row[columns] for run in runs for (row,) in run_rows(self._judge, run, self._runtime)])
        fits = (np.log(foreseen + 1e-9) * values).sum(axis=1)
        return JUDGE_SHARE * (fits - fits.mean())


class JointSpace:
    name = "joint embedding"

    def __init__(self, model: str | Path, encoder: EncoderConfig, device: str) -> None:
        from ekphra.embedding import Embedder

        self.embedder = Embedder(model, device=device)
        if (own := self.embedder.model.config.encoder) != encoder:
            raise ModelError(f"{model} embeds the features of {own.name}, and the captions' encoder is {encoder.name}")

    def text(self, description: str) -> Floats:
        return self.embedder.text([description])

    def amend(self, description: str, images: Sequence[Features]) -> np.ndarray:
        return np.zeros(len(images))
