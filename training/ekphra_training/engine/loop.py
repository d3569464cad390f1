"""The one training loop. It runs alone, or on every worker of a torch process group, as Ray Train sets one up."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ekphra.system.files import replacing
from ekphra_training.engine import workers
from ekphra_training.engine.muon import Muon
from ekphra_training.engine.progress import track

CHECKPOINT_FORMAT = 2
CHECKPOINT_SECONDS = 60
LOSS_STEPS = 20  # between the points of a loss curve
THINNEST_MUON = 96  # thinner matrices are inputs and outputs, which AdamW fits sooner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    epochs: float
    batch_size: int  # images a step, over all workers
    learning_rate: float  # the peak; it rises to this, then falls linearly to nothing
    weight_decay: float = 0.0
    warmup: float = 0.04
    muon: bool = False  # for the layers' matrices, in place of AdamW: it learns more from each step
    evaluations: int = 4
    seed: int = 0
    momentum: float = 0.9  # 0 makes AdamW RMSProp


class Objective(ABC):
    network: nn.Module  # what is trained
    weights: np.ndarray  # how many times an epoch each example is drawn, on average

    def batches(self, schedule: Schedule) -> Iterator[list[Any]]:
        return draw_batches(self.weights, schedule.batch_size, schedule.seed)

    def own_loss(self, batch: list[Any]) -> Tensor:
        """This worker's part. The workers' parts, and their gradients, add up to the whole batch's."""
        return self.loss(batch[workers.rank() :: workers.count()])

    @abstractmethod
    def loss(self, indices: list[Any]) -> Tensor:
        """Summed over the examples, so that it doesn't matter how workers divide a batch."""

    @abstractmethod
    def evaluate(self) -> float:
        """The dev score. Higher is better."""

    @property
    def device(self) -> torch.device:
        return next(iter(self.network.state_dict().values())).device


def draw_batches(weights: np.ndarray, size: int, seed: int) -> Iterator[list[int]]:
    """Endless full batches, from one shuffled epoch after another."""
    waiting: list[int] = []
    for epoch in count():
        random = np.random.default_rng([seed, epoch])
        repeats = np.floor(weights + random.random(len(weights))).astype(int)
        waiting += random.permutation(np.repeat(np.arange(len(weights)), repeats)).tolist()
        whole = len(waiting) - len(waiting) % size
        yield from (waiting[start : start + size] for start in range(0, whole, size))
        waiting = waiting[whole:]


def fit(
    objective: Objective,
    schedule: Schedule,
    checkpoint: Path,
    identity: str,
    report: Callable[[dict[str, float]], object] = lambda metrics: None,
) -> None:
    """Train, and leave the network with the weights that scored best on dev.

    It resumes from `checkpoint` only if that has the same `identity`, and then ends as an unbroken run would.
    Every worker gives `report` the same step and loss now and then, with the dev score after each evaluation.
    """
    if schedule.batch_size < workers.count():
        raise ValueError(f"the {checkpoint.stem} phase has batches of {schedule.batch_size}: use no more workers")
    network, optimizers = objective.network, _optimizers(objective.network, schedule)
    steps = math.ceil(schedule.epochs * objective.weights.sum() / schedule.batch_size)
    if not steps:
        raise ValueError(f"the data has nothing to train the {checkpoint.stem} phase on")
    due = {math.ceil(steps * part / schedule.evaluations) for part in range(1, schedule.evaluations + 1)}
    state = _restore(checkpoint, identity, network, optimizers)
    workers.meet()  # so that all have read the same checkpoint
    saved, losses = time.monotonic(), []

    remaining = islice(objective.batches(schedule), state["step"], steps)
    for batch in track(remaining, checkpoint.stem, steps, state["step"]):
        step = state["step"] = state["step"] + 1
        torch.manual_seed(hash((schedule.seed, step, workers.rank())))
        network.train()
        with mixed_precision(objective.device):
            loss = objective.own_loss(batch) / schedule.batch_size
        loss.backward()
        rate = schedule.learning_rate * min(step / max(schedule.warmup * steps, 1), 1 - (step - 1) / steps)
        _update(network, optimizers, rate)
        losses.append(loss.detach())

        metrics: dict[str, float] = {}
        if step in due or step % LOSS_STEPS == 0:
            workers.add_up([mean := torch.stack(losses).mean()])
            metrics, losses = {"step": step, "loss": mean.item()}, []
        if step in due:
            network.eval()
            metrics["dev"] = objective.evaluate()
            log.info("%s, step %d of %d: loss %.3f, dev %.2f", checkpoint.stem, step, steps, *[*metrics.values()][1:])
            if metrics["dev"] >= state["best_score"]:
                state.update(best_score=metrics["dev"], best=deepcopy(network.state_dict()))
        if workers.rank() == 0 and (step in due or time.monotonic() - saved > CHECKPOINT_SECONDS):
            state.update(network=network.state_dict(), optimizers=[one.state_dict() for one in optimizers])
            with replacing(checkpoint) as partial:
                torch.save(state, partial)
            saved = time.monotonic()
        if metrics:
            report(metrics)
    network.load_state_dict(state["best"])
    network.eval()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast("cpu", torch.bfloat16, device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def _optimizers(network: nn.Module, schedule: Schedule) -> list[Optimizer]:
    linear = (module.weight for module in network.modules() if isinstance(module, nn.Linear))
    by_muon = dict.fromkeys(weight for weight in linear if schedule.muon and min(weight.shape) >= THINNEST_MUON)
    matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1 and parameter not in by_muon]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, betas=(schedule.momentum, 0.98), weight_decay=schedule.weight_decay, fused=True)
    with mixed_precision(device := matrices[0].device):
        dtype = torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32
    return [adam, Muon(by_muon, schedule.weight_decay, dtype)]


def _update(network: nn.Module, optimizers: list[Optimizer], rate: float) -> None:
    if torch.distributed.is_initialized():
        for parameter in network.parameters():
            if parameter.grad is None and parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        workers.add_up(parameter.grad for parameter in network.parameters() if parameter.grad is not None)
    nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
    network.zero_grad()


def _restore(path: Path, identity: str, network: nn.Module, optimizers: list[Optimizer]) -> dict[str, Any]:
    if not path.exists():
        return {"format": CHECKPOINT_FORMAT, "identity": identity, "step": 0, "best_score": -math.inf}
    state = torch.load(path, map_location="cpu", weights_only=True)
    if state["format"] == 1 and _made_by(state["network"], network):
        state.update(format=2, identity=identity)
    if (state["format"], state["identity"]) != (CHECKPOINT_FORMAT, identity):
        raise ValueError(f"{path} comes from other data or another recipe: delete it, or choose another output")
    network.load_state_dict(state["network"])
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return state


def _made_by(tensors: dict[str, Tensor], network: nn.Module) -> bool:
    """Format 1's identity left settings out. Its shapes, and the statistics that it took of the data, vouch for it."""
    own, buffers = network.state_dict(), dict(network.named_buffers())
    return tensors.keys() == own.keys() and all(
        one.shape == own[name].shape and (name not in buffers or torch.allclose(one, own[name].cpu(), 0.01, 0.001))
        for name, one in tensors.items()
    )
