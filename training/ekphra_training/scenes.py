"""Runs the serving stages over cached features."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ekphra.items import Scene
from ekphra.model import Model
from ekphra.parallel import map_batches
from ekphra.results import Result
from ekphra.runtimes import Runtime, usable_cores
from ekphra.runtimes.torch import TorchRuntime
from ekphra.stages import Stage
from ekphra_training.corpus import Corpus


def dev_runtime(device: torch.device) -> Runtime:
    """For scoring weights that are still changing, which aren't worth an export."""
    return TorchRuntime(str(device), batch_size=64)


def corpus_scenes(corpus: Corpus, model: Model) -> Iterator[Scene]:
    return (Scene(model.id, corpus.features(index)) for index in range(len(corpus)))


def run_stages(
    stages: Sequence[type[Stage[Any, Any]]], scenes: Iterable[Scene], model: Model, runtime: Runtime
) -> Iterator[Any]:
    built = [stage(model, runtime) for stage in stages]

    def run(batch: list[Any]) -> list[Any]:
        for stage in built:
            batch = stage(batch)
        if failure := next((item.error for item in batch if isinstance(item, Result) and item.error), None):
            raise RuntimeError(failure.message)
        return batch

    return map_batches(run, scenes, runtime.batch_size, usable_cores() if runtime.batch_size == 1 else 1)
