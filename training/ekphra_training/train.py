"""Runs a job, alone or on each worker of a process group."""

from collections.abc import Callable

from ekphra import memory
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
    memory.keep_freed_blocks(memory.TRAINING)
    model = TRAINERS[type(job.recipe)](job, job.recipe, Phases(job, report))
    if workers.rank() == 0:
        model.save(job.output)
    return model
