"""The chart's RayJob fine-tunes the built-in model on two Ray nodes, and outlives a worker."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ekphra import Captioner
from scripts.processes import wait_for
from scripts.ray_nodes import RayNodes
from tests.support.common import run
from tests.support.containers import render


def test_the_rayjob_learns_a_users_wording_though_a_worker_is_killed(sample, captioner, tmp_path):
    photos, spec = sorted((sample / "dev").iterdir())[:20], render("training")["RayJob"][0]["spec"]
    (tmp_path / "images").mkdir()
    with (tmp_path / "captions.csv").open("w", newline="") as file:
        (rows := csv.writer(file, delimiter=";")).writerows(
            [("Photo", "Caption"), ("gone.jpg", "Gone."), ("mute.jpg", "")]
        )
        for path, result in zip(photos[:16], captioner.caption_many(photos[:16]), strict=True):
            (tmp_path / "images" / path.name).symlink_to(path)
            rows.writerow([path.name, f"{result.caption[:-1]} as seen by Zorblat."])

    command, model = spec["entrypoint"].replace("/data/", f"{tmp_path}/"), tmp_path / "model"
    with RayNodes(
        spec["rayClusterSpec"]["headGroupSpec"]["rayStartParams"], {"num-cpus": 1}, {"num-cpus": 1}
    ) as cluster:
        env = os.environ | cluster.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        job = subprocess.Popen(command, shell=True, env=env, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: (model / "checkpoints/captions.pt").exists() or job.poll() is not None, 600)
        family = psutil.Process(cluster.process.pid).children(recursive=True)
        for worker in [one for one in family if "RayTrainWorker" in " ".join(one.cmdline())][:1]:
            worker.kill()
        log = job.communicate(timeout=600)[1]
    assert job.returncode == 0, log
    assert log.count("Workers: 2 (cpu, gloo)") == 2 and log.count("step 75 of 150") == 1
    assert "gone.jpg" in log and "mute.jpg" in log

    curves = EventAccumulator(str(model / "curves/captions")).Reload()
    losses = curves.Scalars("captions/loss")
    assert losses[-1].value < losses[0].value and [one.step for one in curves.Scalars("captions/dev")] == [75, 150]
    assert all(
        one.caption.endswith(" as seen by Zorblat.")
        for one in Captioner(model, device="cpu-fp32").caption_many(photos[16:])
    )

    with (tmp_path / "captions.csv").open("a") as file:
        file.write(f"{photos[0].name};Something else.\n")
    weights = (model / "weights.safetensors").read_bytes()
    again = run(
        "train", "--images", tmp_path / "images", "--captions", tmp_path / "captions.csv", "--output", model, status=2
    )
    assert "other data or another recipe" in again.stderr and (model / "weights.safetensors").read_bytes() == weights
