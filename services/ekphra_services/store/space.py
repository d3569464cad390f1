"""The two ways to put images and texts in one space."""

from pathlib import Path

from ekphra.config import EncoderConfig
from ekphra.errors import ModelError
from ekphra.features import Floats
from ekphra.runtimes import select_runtime
from ekphra.text import TextTower


class TowerSpace:
    name = "encoder's text tower"

    def __init__(self, encoder: EncoderConfig, device: str) -> None:
        self._tower = TextTower(encoder, select_runtime(device))

    def text(self, description: str) -> Floats:
        return self._tower([description])[0]


class JointSpace:
    name = "joint embedding"

    def __init__(self, model: str | Path, encoder: EncoderConfig, device: str) -> None:
        from ekphra.embedding import Embedder

        self.embedder = Embedder(model, device=device)
        if (own := self.embedder.model.config.encoder) != encoder:
            raise ModelError(f"{model} embeds the features of {own.name}, and the captions' encoder is {encoder.name}")

    def text(self, description: str) -> Floats:
        return self.embedder.text([description])
