"""Word scores for an image, from the three sources of Semantic Attention (You et al. 2016) or a classifier."""

import math

import torch
from torch import Tensor, nn

from ekphra.models.config import AttributesConfig, EncoderConfig, SourcesConfig, TagsConfig
from ekphra.networks.layers import FeatureProjection, PooledProjection

FOLDS = 2


class Member(nn.Module):
    """FCN, by multiple instances: a word applies to an image if it applies somewhere on the grid."""

    def __init__(self, config: AttributesConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__()
        self.project = FeatureProjection(encoder.width, (encoder.grid // 2) ** 2, config.width)
        self.whole = nn.Linear(config.width, words)
        self.cell = nn.Linear(config.width, words, bias=False)
        self.dropout = nn.Dropout(0.2)
        nn.init.constant_(self.whole.bias, -6)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled, grid = self.project(tokens)
        somewhere = self.cell(grid.relu()).logsumexp(dim=1).float() - math.log(grid.shape[1])
        return somewhere + self.whole(self.dropout(pooled[:, 0]))


class Ranker(nn.Sequential):
    """RK: a classifier on the pooled vector, which learns by a ranking loss."""

    def __init__(self, config: AttributesConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__(PooledProjection(encoder.width, config.width, 0.5), nn.ReLU(), nn.Linear(config.width, words))


class Classifier(nn.Sequential):
    """On the pooled vector alone, so that synthetic images can teach it too."""

    def __init__(self, config: AttributesConfig, encoder: EncoderConfig, words: int) -> None:
        project, last = PooledProjection(encoder.width, config.width, 0.15), nn.Linear(config.width, words)
        super().__init__(project, nn.GELU(), nn.Dropout(0.2), last)
        nn.init.constant_(last.bias, -6)


class Neighbours(nn.Module):
    """k-NN: how often the captions of the nearest stored images use each word."""

    mean: Tensor
    axes: Tensor
    keys: Tensor
    shares: Tensor

    def __init__(self, config: SourcesConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__()
        self.count = config.neighbours
        self.register_buffer("mean", torch.zeros(encoder.width))
        self.register_buffer("axes", torch.zeros(encoder.width, config.width))
        self.register_buffer("keys", torch.zeros(config.width, config.memory))
        self.register_buffer("shares", torch.zeros(config.memory, words))

    def fill(self, tokens: Tensor, shares: Tensor) -> None:
        """Images are kept along their principal axes."""
        self.mean[:] = tokens[:, 0].mean(0)
        axes = torch.linalg.svd(tokens[:, 0] - self.mean, full_matrices=False).Vh[: len(self.keys)].T
        self.axes[:, : axes.shape[1]] = axes
        self.keys[:, : len(tokens)], self.shares[: len(tokens)] = self._place(tokens).T, shares

    def forward(self, tokens: Tensor) -> Tensor:
        likeness = self._place(tokens) @ self.keys
        nearest = (likeness >= likeness.topk(self.count).values[:, -1:]).float()
        chance = ((nearest @ self.shares) / nearest.sum(1, keepdim=True)).float().clamp(0.002, 0.99)
        return chance.log() - (1 - chance).log()

    def _place(self, tokens: Tensor) -> Tensor:
        return nn.functional.normalize((tokens[:, 0] - self.mean) @ self.axes, dim=1)


class Combined(nn.ModuleList):
    def __init__(self, config: SourcesConfig, encoder: EncoderConfig, words: int) -> None:
        kinds = {"knn": Neighbours, "rk": Ranker, "fcn": Member, "mlp": Classifier}
        super().__init__(kinds[name](config, encoder, words) for name in config.sources)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.stack([source(tokens).float() for source in self]).mean(dim=0)


class AttributePredictor(nn.Module):
    """Each member learns from its own part of the images.

    The decoder then trains on the guesses of a member that never saw the image's captions, and so learns how far
    to trust attributes on new images.
    """

    def __init__(self, config: AttributesConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            Combined(config, encoder, words) if isinstance(config, SourcesConfig) else Member(config, encoder, words)
            for _ in range(FOLDS)
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """For each word, the chance that a person's caption uses it."""
        return (torch.stack([member(tokens) for member in self.members]).mean(dim=0).sigmoid(),)


class Tagger(nn.Module):
    """Matches the image with each word's vector from the text tower. Only the image's side of that is learnt."""

    def __init__(self, config: TagsConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__()
        self.project = PooledProjection(encoder.width, config.width, 0.1)
        hidden, last = PooledProjection(encoder.width, config.hidden, 0.15), nn.Linear(config.hidden, config.width)
        self.correct = nn.Sequential(hidden, nn.GELU(), nn.Dropout(0.2), last)
        self.words = nn.Linear(config.width, words)
        self.words.weight.requires_grad_(False)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.words(self.project(tokens) + self.correct(tokens)).float()

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """For each word, the chance that a person's caption uses it."""
        return (self.logits(tokens).sigmoid(),)
