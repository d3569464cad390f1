"""Multiple-instance word scores: a word applies to an image if it applies somewhere on the grid."""

import math

import torch
from torch import Tensor, nn

from ekphra.config import AttributesConfig, EncoderConfig
from ekphra.networks.layers import FeatureProjection

FOLDS = 2


class Member(nn.Module):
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


class AttributePredictor(nn.Module):
    """Each member learns from its own part of the images.

    The decoder then trains on the guesses of a member that never saw the image's captions, and so learns how far
    to trust attributes on new images.
    """

    def __init__(self, config: AttributesConfig, encoder: EncoderConfig, words: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(config, encoder, words) for _ in range(FOLDS))

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """For each word, the chance that a person's caption uses it."""
        return (torch.stack([member(tokens) for member in self.members]).mean(dim=0).sigmoid(),)
