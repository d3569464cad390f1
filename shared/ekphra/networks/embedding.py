"""The deep structured joint embedding (Reed et al. 2016): an image and a text match by their vectors' dot product."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ekphra.models.config import EmbeddingConfig
from ekphra.models.model import EmbeddingModel
from ekphra.models.vocabulary import END, UNKNOWN, Vocabulary
from ekphra.networks.layers import PooledProjection, Recurrent
from ekphra.networks.weights import save_weights
from ekphra.schema.words import split_words

LENGTHS = {"word": 30, "char": 201}
CONVOLVED_STEPS = 8


def split_units(text: str, unit: str) -> Sequence[str]:
    return split_words(text) if unit == "word" else " ".join(text.lower().split())


class TextEncoder(nn.Module):
    def __init__(self, config: EmbeddingConfig, units: int) -> None:
        super().__init__()
        width, self.kind = config.width, config.text
        self.embedding = nn.Embedding(units, width, padding_idx=END)
        layers: list[nn.Module] = []
        for _ in range(2 if config.unit == "char" else 0):
            layers += [nn.Conv1d(width, width, 5, padding=2), nn.ReLU(), nn.MaxPool1d(3)]
        layers += [nn.Conv1d(width, 2 * width, 3, padding=1), nn.ReLU(), nn.AdaptiveMaxPool1d(CONVOLVED_STEPS)]
        self.cnn = nn.Sequential(*layers) if "cnn" in self.kind else None
        inputs = 2 * width if self.cnn else width
        self.rnn = Recurrent(inputs, inputs) if self.kind in ("lstm", "cnn-rnn") else None
        self.output = nn.Linear(inputs, config.size)

    def forward(self, ids: Tensor) -> Tensor:
        x, counted = self.embedding(ids), ids != END
        if self.kind == "bow":  # a word counts once
            counted &= ~(ids[:, :, None] == ids[:, None]).tril(-1).any(dim=-1)
        if self.cnn:
            x = self.cnn(x.mT).mT
            counted = counted.new_ones(x.shape[:2])
        if self.rnn:
            x = self.rnn(x)
        mean = (x * counted[..., None]).sum(dim=1) / counted.sum(dim=1, keepdim=True).clamp(min=1)
        return self.output(x.amax(dim=1) if self.kind == "cnn" else mean)


class JointEmbedding(nn.Module):
    def __init__(self, config: EmbeddingConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.image = PooledProjection(config.encoder.width, config.size, config.dropout)
        self.text = TextEncoder(config, len(vocabulary.words))

    def encode(self, texts: Sequence[str]) -> Tensor:
        """The input of `texts`. A long text is cut."""
        length, known = LENGTHS[self.config.unit], self.vocabulary.word_ids
        rows = ([known.get(one, UNKNOWN) for one in split_units(text, self.config.unit)[:length]] for text in texts)
        return torch.tensor([row + [END] * (length - len(row)) for row in rows], device=self.image.mean.device)

    def images(self, tokens: Tensor) -> Tensor:
        return self._scaled(self.image(tokens) * self.config.size**-0.5)

    def texts(self, ids: Tensor) -> Tensor:
        return self._scaled(self.text(ids))

    @torch.no_grad()
    def meaning(self, descriptions: Sequence[str]) -> Tensor:
        """The mean of the descriptions' vectors."""
        return self._scaled(torch.cat([self.texts(part) for part in self.encode(descriptions).split(1024)]).mean(dim=0))

    def to_model(self) -> EmbeddingModel:
        return EmbeddingModel(self.config, self.vocabulary, save_weights(self, self.config.encoder))

    def _scaled(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors.float(), dim=-1) if self.config.cosine else vectors.float()
