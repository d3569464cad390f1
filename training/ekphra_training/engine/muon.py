"""Muon (Jordan et al. 2024): momentum, made orthogonal. torch's own always works in bf16, which many CPUs emulate."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
ROUNDS = 4
ADAM_SIZE = 0.2  # of a typical AdamW update, so that both can share a learning rate


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self._dtype = dtype
        super().__init__([{"params": list(matrices)}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            gradient = torch.zeros_like(matrix) if matrix.grad is None else matrix.grad
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix)).lerp_(gradient, 1 - MOMENTUM)
            update = orthogonalise(gradient.lerp(momentum, MOMENTUM).to(self._dtype))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * ADAM_SIZE * max(matrix.shape) ** 0.5)
