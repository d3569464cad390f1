"""Runs a job on Ray Train's workers. The first sends its log and progress here, where the user is."""

import logging
import os
import threading
import uuid
from dataclasses import replace
from logging.handlers import QueueHandler
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from ekphra.schema.device import Device
from ekphra_training.engine import progress, workers
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.train import train

MAX_FAILURES = 3
PATIENCE = 24 * 3600  # seconds that a worker waits for the others, who may be encoding

log = logging.getLogger(__name__)


def train_on_ray(job: Job, count: int) -> None:
    """After a worker's death all start again, from the job's own checkpoints."""
    events, refusals = Queue(actor_options={"num_cpus": 0}), list[Exception]()
    scaling = _scaling(Device(job.device), count)
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": ray.put(job), "events": events, "cores": max(int(scaling["CPU"]), 1)},
        torch_config=TorchConfig(timeout_s=PATIENCE),
        scaling_config=ray.train.ScalingConfig(
            num_workers=count, use_gpu="GPU" in scaling, resources_per_worker=scaling
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # Ray would resume whatever run had the name
            storage_path=str(job.checkpoints / "ray"),
            failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
        ),
    )

    def relay() -> None:
        while (event := events.get()) is not None:
            if isinstance(event, logging.LogRecord):
                logging.getLogger(event.name).handle(event)
            elif isinstance(event, Exception):
                refusals.append(event)
            else:
                progress.show(event)

    (relaying := threading.Thread(target=relay, daemon=True)).start()
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        refusals.append(OSError(f"the workers failed {MAX_FAILURES + 1} times; the same command resumes. {error}"))
    finally:
        events.put(None)
        relaying.join()
    if refusals:
        raise refusals[0]


def _scaling(device: Device, count: int) -> dict[str, float]:
    """A GPU each if there are any, and as many cores as lets all the workers fit."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if on_gpu := device.kind == "cuda" or (device.kind == "auto" and gpus):
        nodes = [node for node in nodes if node.get("GPU")]
        if gpus < count:
            raise ValueError(f"{count} workers need a GPU each, and Ray has {gpus}: use fewer, or --device cpu")
    for cores in (*range(int(max(node.get("CPU", 0) for node in nodes)), 0, -1), 0.5, 0.25):
        if sum(min(node.get("CPU", 0) // cores, node["GPU"] if on_gpu else count) for node in nodes) >= count:
            return {"CPU": cores, **({"GPU": 1} if on_gpu else {})}
    raise ValueError(f"Ray has too few cores for {count} workers")


def _work(config: dict[str, Any]) -> None:
    job, events, first = ray.get(config["job"]), config["events"], workers.rank() == 0
    os.environ["LOKY_MAX_CPU_COUNT"] = str(config["cores"])  # which `usable_cores` heeds
    torch.set_num_threads(config["cores"])
    progress.show = events.put if first else lambda event: None
    for own in map(logging.getLogger, ("ekphra", "ekphra_training")):
        own.setLevel(logging.INFO if first else logging.ERROR)
        own.addHandler(QueueHandler(events))
    device = Device(job.device).moved(str(get_device()))
    log.info("Workers: %d (%s, %s)", workers.count(), device, torch.distributed.get_backend())
    try:
        train(replace(job, device=device), lambda metrics: "dev" in metrics and ray.train.report(metrics))
    except ValueError as error:  # the user's mistake, which another attempt wouldn't mend
        events.put(error)
