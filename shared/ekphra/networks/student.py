"""Translates a smaller encoder's features into those of the model's own, whose networks can then read them."""

import torch
from torch import Tensor, nn

from ekphra.models.config import EncoderConfig, StudentConfig

HEADS = 8


class Student(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, config: StudentConfig, teacher: EncoderConfig) -> None:
        super().__init__()
        own = config.encoder.width
        self.register_buffer("mean", torch.zeros(2, teacher.width))  # of the teacher's pooled vector, and of its grid
        self.register_buffer("spread", torch.ones(2))
        self.norm = nn.LayerNorm(own, elementwise_affine=False)
        self.cell = nn.Linear(own, teacher.width)
        self.things, self.notice = nn.Linear(own, config.things), nn.Linear(own, HEADS)
        self.things_norm = nn.LayerNorm(config.things)
        self.pooled = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(2 * own + config.things, config.width),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(config.width, teacher.width),
        )

    def calibrate(self, taught: Tensor) -> None:
        for row, part in enumerate((taught[:, :1], taught[:, 1:])):
            self.mean[row] = part.mean((0, 1))
            self.spread[row] = (part - self.mean[row]).std()

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """The pooled vector and any of the cells, as the teacher would give them."""
        tokens = self.norm(tokens)
        whole, cells = tokens[:, 0], tokens[:, 1:]
        things = self.things(cells).relu().unflatten(2, (HEADS, -1))
        noticed = (self.notice(cells).softmax(dim=1)[..., None] * things).sum(dim=1).flatten(1)
        pooled = self.pooled(torch.cat([whole, cells.mean(dim=1), self.things_norm(noticed)], dim=1))
        parts = pooled[:, None], self.cell(cells)
        return (torch.cat([part * self.spread[row] + self.mean[row] for row, part in enumerate(parts)], dim=1),)
