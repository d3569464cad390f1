"""The two ways to put images and texts in one space."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ekphra.language.phrases import Phrases
from ekphra.language.text_tower import TextTower
from ekphra.models.config import EncoderConfig
from ekphra.models.model import Model
from ekphra.runtimes import default_threads, select_runtime
from ekphra.schema.errors import ModelError
from ekphra.schema.features import Features, Floats
from ekphra.schema.items import Scene
from ekphra.schema.results import Result
from ekphra.schema.words import split_words
from ekphra.stages import DecoderStage
from ekphra.stages.base import Batch
from ekphra.system.parallel import map_batches

RERANKER_SHARE = 0.0015  # of a cosine, for each nat

Seen = Sequence[tuple[Result, Features]]  # each with its pooled vector


class TowerSpace:
    name = "encoder's text tower"

    def __init__(self, encoder: EncoderConfig, device: str) -> None:
        self._runtime, model = select_runtime(device), Model.load()
        self._tower, self._phrases = TextTower(encoder, self._runtime), Phrases(model.vocabulary)
        self._threads = default_threads(self._runtime)
        self._decoder = DecoderStage(model, self._runtime) if model.config.encoder == encoder else None

    def text(self, description: str) -> Floats:
        return self._tower([description])[0]

    def amend(self, description: str, images: Seen) -> np.ndarray:
        """What to add to these images' scores: how much sooner people would describe each so."""
        if not ((decoder := self._decoder) and images):
            return np.zeros(len(images))
        columns, values = self._phrases.vector(split_words(description))

        def fit(run: list[Scene]) -> list[float]:
            weights = decoder.phrase_weights(Batch.of(run, self._runtime))[:, columns]
            return (RERANKER_SHARE * np.log(weights + 1e-9) @ np.array(values)).tolist()

        scenes = (Scene(result.model, pooled, result.objects, result.attributes) for result, pooled in images)
        fits = np.array(list(map_batches(fit, scenes, self._runtime.batch_size, self._threads)))
        return fits - fits.mean()


class JointSpace:
    name = "joint embedding"

    def __init__(self, model: str | Path, encoder: EncoderConfig, device: str) -> None:
        from ekphra.embedder import Embedder

        self.embedder = Embedder(model, device=device)
        if (own := self.embedder.model.config.encoder) != encoder:
            raise ModelError(f"{model} embeds the features of {own.name}, and the captions' encoder is {encoder.name}")

    def text(self, description: str) -> Floats:
        return self.embedder.text([description])

    def amend(self, description: str, images: Seen) -> np.ndarray:
        return np.zeros(len(images))
