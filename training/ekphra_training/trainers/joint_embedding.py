"""Trains a joint embedding of images and their descriptions."""

from collections import Counter
from dataclasses import replace

import torch

from ekphra.models.model import EmbeddingModel
from ekphra.models.vocabulary import SPECIAL_WORDS, Vocabulary
from ekphra.networks.embedding import JointEmbedding, split_units
from ekphra_training.data.corpus import extract, stack_tokens
from ekphra_training.data.selection import most_useful_first
from ekphra_training.metrics.zero_shot import group_classes
from ekphra_training.objectives.embedding import EmbeddingObjective
from ekphra_training.recipes import EmbeddingRecipe
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.phases import Phases

LEAST_COUNT = 2


def train_embedding(job: Job, recipe: EmbeddingRecipe, phases: Phases) -> EmbeddingModel:
    config, runtime = recipe.model, phases.runtime
    dev, corpus = (
        extract(job.dev, config.encoder, runtime),
        extract(
            most_useful_first(job.examples) if job.max_images else job.examples, config.encoder, runtime, job.max_images
        ),
    )
    classes = min(len(group_classes(some.examples, job.by_folder)) for some in (corpus, dev))
    if classes < 2:
        raise ValueError("the training data and the dev data each need two or more classes with readable images")
    views = [corpus, *(extract(corpus.examples, config.encoder, runtime, view=view) for view in range(1, recipe.views))]
    counts = Counter(
        one for example in corpus.examples for text in example.captions for one in split_units(text, config.unit)
    )
    vocabulary = Vocabulary((*SPECIAL_WORDS, *sorted(one for one in counts if counts[one] >= LEAST_COUNT)), (), ())

    torch.manual_seed(0)
    network = JointEmbedding(config, vocabulary)
    network.image.calibrate(stack_tokens(corpus.spread(), torch.device("cpu")))
    objective = EmbeddingObjective(network.to(phases.device), views, dev, job.by_folder, recipe.symmetric)
    phases.start(config.encoder, corpus.keys, vocabulary, list(corpus.examples))
    phases.depend_on(recipe, objective.classes)
    schedule = replace(recipe.captions, batch_size=min(recipe.captions.batch_size, len(objective.classes)))
    phases.run("captions", objective, schedule)
    return network.to_model()
