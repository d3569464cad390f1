import itertools
import os
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributed, multiprocessing, nn

from ekphra_training.engine import loop
from ekphra_training.engine.loop import Objective, Schedule, draw_batches, fit
from ekphra_training.engine.muon import orthogonalise

SCHEDULE = Schedule(epochs=10, batch_size=16, learning_rate=0.02, muon=True)


class Line(Objective):
    """Fits y = x . (1, 2, 3)."""

    def __init__(self, dropout=0.0, crash_after=1000):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 96), nn.Linear(96, 96), nn.Dropout(dropout), nn.Linear(96, 1))
        self.weights, self.x, self.left = np.ones(64), torch.randn(64, 3), crash_after

    def loss(self, indices):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt
        with torch.autocast("cpu", enabled=False):
            return (self.network(self.x[indices])[:, 0] - self.x[indices] @ torch.tensor([1.0, 2, 3])).square().sum()

    def evaluate(self):
        return -(self.network(self.x)[:, 0] - self.x @ torch.tensor([1.0, 2, 3])).square().mean().item()


def weights(objective):
    return nn.utils.parameters_to_vector(objective.network.parameters()).detach()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12).filter(any), st.integers(1, 20), st.integers(0, 99))
def test_each_epoch_draws_an_example_as_often_as_its_weight(repeats, size, seed):
    batches = list(itertools.islice(draw_batches(np.array(repeats, float), size, seed), sum(repeats)))
    assert {len(batch) for batch in batches} == {size}
    assert Counter(itertools.chain(*batches)) == Counter({n: size * times for n, times in enumerate(repeats)})


def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    fit(unbroken := Line(0.1), SCHEDULE, tmp_path / "unbroken.pt", "run")
    with pytest.raises(KeyboardInterrupt):
        fit(Line(0.1, crash_after=17), SCHEDULE, tmp_path / "broken.pt", "run")
    fit(resumed := Line(0.1, crash_after=40 - 17), SCHEDULE, tmp_path / "broken.pt", "run")
    assert torch.equal(weights(resumed), weights(unbroken))
    assert resumed.evaluate() > -0.5


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_muon_evens_out_singular_values(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.linspace(1, 10, shape[1])))
    assert values.min() > 0.6 and values.max() < 1.25


def test_the_best_weights_on_dev_are_kept(tmp_path):
    objective, seen = Line(), []
    objective.evaluate = lambda: (seen.append(weights(objective)), [1, 5, 2, 3][len(seen) - 1])[1]
    fit(objective, SCHEDULE, tmp_path / "line.pt", "run")
    assert torch.equal(weights(objective), seen[1])


def test_another_runs_checkpoint_is_refused(tmp_path):
    fit(Line(), SCHEDULE, tmp_path / "line.pt", "run")
    with pytest.raises(ValueError, match="other data or another recipe"):
        fit(Line(), SCHEDULE, tmp_path / "line.pt", "another run")


def test_a_checkpoint_of_format_1_resumes_only_on_its_own_data(tmp_path, monkeypatch):
    def line(mean, **options):
        (objective := Line(**options)).network.register_buffer("mean", torch.tensor(mean))
        return objective

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_FORMAT", 1)
        fit(line(0.5, crash_after=25), SCHEDULE, tmp_path / "line.pt", "as format 1 named it")
    with pytest.raises(ValueError, match="other data"):
        fit(line(0.7), SCHEDULE, tmp_path / "line.pt", "run")
    fit(resumed := line(0.5, crash_after=20), SCHEDULE, tmp_path / "line.pt", "run")
    assert resumed.evaluate() > -0.5


def in_fp32(device):
    """Rounding to bf16 would magnify the order of the workers' sums."""
    return torch.autocast("cpu", enabled=False)


def work(rank, folder):
    loop.mixed_precision = in_fp32
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    reports = []
    fit(objective := Line(), SCHEDULE, folder / "two.pt", "run", reports.append)
    torch.save((weights(objective), reports), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_workers_reach_one_workers_weights_and_losses(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "mixed_precision", in_fp32)
    fit(alone := Line(), SCHEDULE, tmp_path / "one.pt", "run", (expected := []).append)
    multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    for rank in (0, 1):
        reached, reports = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(reached, weights(alone), atol=1e-3, rtol=0)
        assert reports == [pytest.approx(one, rel=0.05, abs=0.01) for one in expected]
    assert sum("dev" in one for one in expected) == SCHEDULE.evaluations
