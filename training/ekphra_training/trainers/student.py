"""Gives a trained model a smaller encoder, which learns to stand in for its own."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ekphra.models.config import DetectorConfig
from ekphra.models.model import Model
from ekphra.networks.heads import Heads
from ekphra_training.data.corpus import extract, translated
from ekphra_training.data.example import Example
from ekphra_training.data.selection import most_useful_first
from ekphra_training.objectives.detector import DetectorObjective
from ekphra_training.objectives.student import Pair, StudentObjective
from ekphra_training.recipes import StudentRecipe
from ekphra_training.trainers.calibration import calibrate
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.phases import Phases


def train_student(job: Job, recipe: StudentRecipe, phases: Phases) -> Model:
    teacher, runtime = Model.load(job.base, job.detector), phases.runtime
    config = replace(teacher.config, name=recipe.name, student=recipe.student)
    if teacher.config.student or not config.encoder.grid:
        raise ValueError(f"{teacher.id} can't teach a student: use default, or a model fine-tuned from it")

    def both(examples: Sequence[Example], limit: int | None) -> Pair:
        if not (taught := extract(examples, config.encoder, runtime, limit)):
            raise ValueError("the training data and the dev data each need readable images")
        return extract(taught.examples, config.backbone, runtime), taught

    others = job.open_pictures(unlabelled=True)
    dev = both(job.all_dev, None)
    train = both([*others, *most_useful_first(job.examples)], job.max_images and job.max_images + len(others))
    torch.manual_seed(0)
    heads = Heads(config, teacher.vocabulary)
    heads.load_state_dict(Heads.from_model(teacher).state_dict(), strict=False)
    heads.to(phases.device).eval()
    phases.start(config.encoder, train[0].keys, teacher.id, list(train[0].examples))
    phases.run("student", StudentObjective(heads.student, train, dev), recipe.features)

    seen, held_out = (translated(own, heads.to_model(), runtime) for own, _ in (train, dev))
    has_boxes = all(any(one.objects for one in corpus.examples) for corpus in (seen, held_out))
    if has_boxes and isinstance(config.detector, DetectorConfig):
        phases.run("detector", DetectorObjective(heads, seen, held_out, balanced=True), recipe.detector)
    if config.reranker:
        calibrate(heads, held_out, runtime)
    return heads.to_model()
