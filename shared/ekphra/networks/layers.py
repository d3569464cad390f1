"""Blocks that the detector, the attribute predictor and the decoder share."""

import torch
from torch import Tensor, nn


class FeatureProjection(nn.Module):
    """Standardises the encoder's tokens and maps them to a network's width, with their places."""

    mean: Tensor
    gain: Tensor

    def __init__(self, encoder_width: int, cells: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2, encoder_width))  # of the pooled vector, and of the grid
        self.register_buffer("gain", torch.ones(2, encoder_width))
        self.pooled = nn.Linear(encoder_width, width)
        self.grid = nn.Linear(encoder_width, width)
        self.places = nn.Parameter(0.1 * torch.randn(cells, width))

    def calibrate(self, tokens: Tensor) -> None:
        for row, part in enumerate((tokens[:, :1], tokens[:, 1:])):
            self.mean[row] = part.mean((0, 1))
            self.gain[row] = 1 / (part.std((0, 1)) + 0.01)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 1 + cells, encoder width) to (batch, 1, width) and (batch, cells, width)."""
        mean, gain = self.mean.to(tokens.dtype), self.gain.to(tokens.dtype)
        pooled = self.pooled((tokens[:, :1] - mean[0]) * gain[0])
        if tokens.shape[1] == 1:
            return pooled, pooled[:, :0]
        return pooled, self.grid((tokens[:, 1:] - mean[1]) * gain[1]) + self.places.to(pooled.dtype)


class PooledProjection(nn.Module):
    """Standardises the encoder's pooled vector, and maps it to a network's width."""

    mean: Tensor
    gain: Tensor

    def __init__(self, encoder_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(encoder_width))
        self.register_buffer("gain", torch.ones(()))
        self.dropout, self.linear = nn.Dropout(dropout), nn.Linear(encoder_width, width)

    def calibrate(self, tokens: Tensor) -> None:
        self.mean[:] = tokens[:, 0].mean(0)
        self.gain.fill_(1 / ((tokens[:, 0] - self.mean).std() + 0.01))  # one for all: a CNN's channels are sparse

    def forward(self, tokens: Tensor) -> Tensor:
        return self.linear(self.dropout((tokens[:, 0] - self.mean) * self.gain))


class Recurrent(nn.LSTM):
    """An LSTM over (batch, steps, inputs) that gives only its states, and can also take one step."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True)
        self.bias_hh_l0.data[width : 2 * width] += 1  # start by remembering

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        self.train(torch.is_grad_enabled())  # cuDNN has gradients only in training mode
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())[0]

    def step(self, x: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = nn.functional.linear(x, self.weight_ih_l0, self.bias_ih_l0)
        gates = gates + nn.functional.linear(state, self.weight_hh_l0, self.bias_hh_l0)
        write, keep, new, show = gates.float().chunk(4, dim=-1)
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        return show.sigmoid() * cell.tanh(), cell


class Attention(nn.Module):
    """Keys and values are made apart from their use, so that they can be kept between steps."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = branch_end(width, width)

    def keys_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self._split(self.key(source)), self._split(self.value(source))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        # Written out because torch's fused attention is several times slower on a CPU at these small sizes.
        scores = self._split(self.query(x) * keys.shape[-1] ** -0.5) @ keys.mT
        if mask is not None:
            scores = scores.where(mask, -1e4)
        return self.output((scores.softmax(dim=-1) @ values).transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Dropout(nn.Module):
    """The rows of a batch share each position's mask: on a CPU, drawing a whole mask costs more than the layer."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.dropout(torch.ones_like(x[:1]), self.rate) if self.training else x


def branch_end(inputs: int, outputs: int) -> nn.Linear:
    """A residual branch that starts small lets the network learn sooner."""
    linear = nn.Linear(inputs, outputs)
    nn.init.normal_(linear.weight, std=0.17 * inputs**-0.5)
    return linear


def feed_forward(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), branch_end(hidden, width))
