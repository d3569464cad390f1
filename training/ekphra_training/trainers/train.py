"""Runs a job, alone or on each worker of a process group."""

from collections.abc import Callable

from ekphra.models.model import Stored
from ekphra.system import memory
from ekphra_training.engine import workers
from ekphra_training.recipes import EmbeddingRecipe, Recipe, StudentRecipe
from ekphra_training.trainers.captioner import train_captioner
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.joint_embedding import train_embedding
from ekphra_training.trainers.phases import Phases, Report
from ekphra_training.trainers.student import train_student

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
