"""Translates a smaller encoder's features into those of the model's own, whose networks can then read them."""

import torch
from torch import Tensor, nn

from ekphra.models.config import EncoderConfig, StudentConfig

HEADS = 8


class Shortcut(nn.Module):
    """The same encoder's pooled vector is nearly right as it is, for subjects that the student never saw too."""

    mean: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.gain = nn.Parameter(torch.full((width,), 0.8))

    def forward(self, pooled: Tensor) -> Tensor:
        return self.gain * (pooled - self.mean)


class Student(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, config: StudentConfig, teacher: EncoderConfig) -> None:
        super().__init__()
        own, self.grids = config.encoder.width, (config.encoder.grid, teacher.grid)
        self.shortcut = Shortcut(own) if config.encoder.name == teacher.name else None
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

    def calibrate(self, own: Tensor, taught: Tensor) -> None:
        if self.shortcut:
            self.shortcut.mean[:] = own[:, 0].mean(0)
        for row, part in enumerate((taught[:, :1], taught[:, 1:])):
            self.mean[row] = part.mean((0, 1))
            self.spread[row] = (part - self.mean[row]).std()

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """The pooled vector and the grid, as the teacher would give them."""
        normed = self.norm(tokens)
        whole, cells = normed[:, 0], normed[:, 1:]
        things = self.things(cells).relu().unflatten(2, (HEADS, -1))
        noticed = (self.notice(cells).softmax(dim=1)[..., None] * things).sum(dim=1).flatten(1)
        pooled = self.pooled(torch.cat([whole, cells.mean(dim=1), self.things_norm(noticed)], dim=1))
        pooled, grid = pooled * self.spread[0] + self.mean[0], self.cell(cells) * self.spread[1] + self.mean[1]
        if self.shortcut:
            pooled = pooled + self.shortcut(tokens[:, 0])
        if self.grids[0] != self.grids[1]:
            nearest = ((torch.arange(self.grids[1], device=grid.device) + 0.5) * self.grids[0] / self.grids[1]).long()
            grid = grid[:, (nearest[:, None] * self.grids[0] + nearest).flatten()]
        return (torch.cat([pooled[:, None], grid], dim=1),)
