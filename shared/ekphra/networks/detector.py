"""A light detection head on the encoder's grid: each cell proposes one labelled box."""

import torch
from torch import Tensor, nn

from ekphra.models.config import DetectorConfig, EncoderConfig
from ekphra.networks.layers import Attention, FeatureProjection, feed_forward


class Block(nn.Module):
    """Mixes each cell with its neighbours and, where it has attention, with the whole grid."""

    def __init__(self, config: DetectorConfig, grid: int, attends: bool) -> None:
        super().__init__()
        self.grid = grid
        self.local = nn.Conv2d(config.width, config.width, 3, padding=1, groups=config.width)
        self.norm = nn.LayerNorm(config.width) if attends else None
        self.attention = Attention(config.width, config.heads) if attends else None
        self.feed_forward = feed_forward(config.width, 2 * config.width)

    def forward(self, x: Tensor) -> Tensor:
        planes = x.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
        x = x + self.local(planes).permute(0, 2, 3, 1).flatten(1, 2)
        if self.norm and self.attention:
            normed = self.norm(x)
            x = x + self.attention(normed, *self.attention.keys_values(normed))
        return x + self.feed_forward(x)


class Detector(nn.Module):
    centres: Tensor

    def __init__(self, config: DetectorConfig, encoder: EncoderConfig, labels: int) -> None:
        super().__init__()
        self.project = FeatureProjection(encoder.width, encoder.grid**2, config.width)
        self.blocks = nn.Sequential(*(Block(config, encoder.grid, index % 2 == 1) for index in range(config.depth)))
        self.norm = nn.LayerNorm(config.width)
        self.classify = nn.Linear(config.width, labels)
        self.locate = nn.Linear(config.width, 4)
        nn.init.constant_(self.classify.bias, -6)  # almost every cell and label is a negative
        nn.init.zeros_(self.locate.weight)
        steps = (torch.arange(encoder.grid) + 0.5) / encoder.grid
        self.register_buffer("centres", torch.cartesian_prod(steps, steps).flip(1), persistent=False)

    def propose(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (batch, cells, labels), and boxes (batch, cells, 4) as left, top, right and bottom."""
        pooled, grid = self.project(tokens)
        x = self.norm(self.blocks(grid + pooled))
        shift, log_size = self.locate(x).float().chunk(2, dim=-1)
        centre, half = self.centres + 0.1 * shift, 0.1 * log_size.clamp(max=2).exp()
        return self.classify(x).float(), torch.cat([centre - half, centre + half], dim=-1)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's best score, its label and its box."""
        logits, boxes = self.propose(tokens)
        best, labels = logits.max(dim=-1)
        return best.sigmoid(), labels, boxes.clamp(0, 1)
