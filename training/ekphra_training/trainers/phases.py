"""A run's phases in turn: each has a checkpoint and TensorBoard curves, and builds on those before it."""

from collections.abc import Callable

import msgspec
import torch
from torch.utils.tensorboard import SummaryWriter

from ekphra.runtimes import resolve, select_runtime
from ekphra.system.files import digest
from ekphra_training.data.example import Example
from ekphra_training.engine import workers
from ekphra_training.engine.loop import Objective, Schedule, fit
from ekphra_training.trainers.job import Job

Report = Callable[[dict[str, float]], object]


class Phases:
    def __init__(self, job: Job, report: Report) -> None:
        device = resolve(job.device)
        self.runtime, self.device = select_runtime(device), torch.device(device.name)
        self.identity = ""
        self._job, self._report = job, report

    def start(self, encoder: object, keys: object, vocabulary: object, examples: list[Example]) -> None:
        self._encoder = encoder
        self.identity = digest(keys, vocabulary, msgspec.json.encode([(one.captions, one.objects) for one in examples]))

    def depend_on(self, *facts: object) -> None:
        """Later phases resume only if these are the same."""
        self.identity = digest(self.identity, *facts)

    def run(self, name: str, objective: Objective, schedule: Schedule) -> None:
        self.depend_on(self._encoder, repr(objective.network), schedule)
        curves: SummaryWriter | None = None

        def report(metrics: dict[str, float]) -> None:
            nonlocal curves
            if workers.rank() == 0:  # what an interrupted run drew past its checkpoint is purged
                curves = curves or SummaryWriter(self._job.output / "curves" / name, purge_step=metrics["step"])
                for kind in metrics.keys() - {"step"}:
                    curves.add_scalar(f"{name}/{kind}", metrics[kind], metrics["step"])
                curves.flush()
            self._report(metrics)

        try:
            fit(objective, schedule, self._job.checkpoints / f"{name}.pt", self.identity, report)
        finally:
            if curves:
                curves.close()
