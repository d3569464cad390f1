"""Runs a job, alone or on each worker of a process group."""

import ctypes
import platform
from collections.abc import Callable

from ekphra.model import Stored
from ekphra_training import workers
from ekphra_training.captioner import train_captioner
from ekphra_training.distilling import train_student
from ekphra_training.job import Job
from ekphra_training.joint_embedding import train_embedding
from ekphra_training.phases import Phases, Report
from ekphra_training.recipes import EmbeddingRecipe, Recipe, StudentRecipe

TRAINERS: dict[type, Callable[..., Stored]] = {
    Recipe: train_captioner,
    EmbeddingRecipe: train_embedding,
    StudentRecipe: train_student,
}


def train(job: Job, report: Report = lambda metrics: None) -> Stored:
    """Write a model to the job's output. Called again after an interruption, it goes on from the checkpoints."""
    _keep_freed_memory()
    model = TRAINERS[type(job.recipe)](job, job.recipe, Phases(job, report))
    if workers.rank() == 0:
        model.save(job.output)
    return model


def _keep_freed_memory() -> None:
    """glibc otherwise hands each large tensor's pages back to the kernel, and faults them in again every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)
