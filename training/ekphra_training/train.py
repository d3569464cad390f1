"""Trains a whole model, stage by stage, each on what the stages before it predict."""

import ctypes
import logging
import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ekphra.files import digest
from ekphra.model import CONFIG, Model
from ekphra.networks.heads import Heads
from ekphra.networks.layers import FeatureProjection
from ekphra.runtimes import best_device, select_runtime
from ekphra_training.coco import Example
from ekphra_training.corpus import Corpus, extract, stack_tokens
from ekphra_training.evidence import Evidence
from ekphra_training.imageless import find_imageless
from ekphra_training.loop import Objective, Schedule, fit
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.objectives.captions import CaptionObjective, caption_corpus
from ekphra_training.objectives.detector import DetectorObjective
from ekphra_training.objectives.self_critical import SelfCriticalObjective
from ekphra_training.recipes import Recipe
from ekphra_training.selection import most_useful_first
from ekphra_training.words import build_vocabulary

log = logging.getLogger(__name__)


def train(
    recipe: Recipe,
    examples: Sequence[Example],
    dev_examples: Sequence[Example],
    output: Path,
    device: str = "auto",
    max_images: int | None = None,
) -> Model:
    """Write a model to `output`. Called again after an interruption, it goes on from `output/checkpoints`."""
    checkpoints = output / "checkpoints"
    if (output / CONFIG).exists() and not checkpoints.exists():
        raise ValueError(f"{output} already holds a model: choose another folder")
    _keep_freed_memory()
    device = best_device() if device == "auto" else device
    runtime = select_runtime(device)
    dev = extract([one for one in dev_examples if one.captions], recipe.model.encoder, runtime)
    if not any(example.objects for example in dev.examples):
        raise ValueError("the dev data needs readable images with captions and with boxes")
    ordered = most_useful_first([one for one in examples if one.captions])
    corpus = extract(ordered, recipe.model.encoder, runtime, max_images)
    if imageless := find_imageless(ordered):
        log.info("%d records with no image teach the decoder from their boxes and captions alone", len(imageless))
    heads = _new_heads(recipe, corpus).to(device.removesuffix("-fp32"))
    checkpoints.mkdir(parents=True, exist_ok=True)
    annotations = msgspec.json.encode([(one.captions, one.objects) for one in (*corpus.examples, *imageless)])
    identity = digest(corpus.keys, heads.vocabulary, annotations)

    def phase(name: str, objective: Objective, schedule: Schedule) -> None:
        nonlocal identity  # each phase builds on those before it
        identity = digest(identity, recipe.model.encoder, repr(objective.network), schedule)
        fit(objective, schedule, checkpoints / f"{name}.pt", identity)

    phase("detector", DetectorObjective(heads, corpus, dev), recipe.detector)
    phase("attributes", attributes := AttributeObjective(heads, corpus, dev), recipe.attributes)
    identity = digest(identity, recipe.model)  # its thresholds and counts shape the evidence
    evidence = Evidence(attributes, imageless, runtime, checkpoints / f"evidence-{identity}.pt")
    phase("captions", CaptionObjective(heads, evidence, dev), recipe.captions)
    before = parameters_to_vector(heads.decoder.parameters()).detach()
    phase("self-critical", SelfCriticalObjective(heads, evidence, dev), recipe.self_critical)
    after = parameters_to_vector(heads.decoder.parameters()).detach()
    vector_to_parameters(before.lerp(after, recipe.self_critical_share), heads.decoder.parameters())

    confidences = [result.confidence for result in caption_corpus(heads, dev, attributes.device)]
    doubtful = round(float(np.quantile(confidences, recipe.doubtful_share)), 2)
    heads.config = replace(heads.config, decoder=replace(heads.config.decoder, low_confidence=doubtful))
    model = heads.to_model()
    model.save(output)
    return model


def _keep_freed_memory() -> None:
    """glibc otherwise hands each large tensor's pages back to the kernel, and faults them in again every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)


def _new_heads(recipe: Recipe, corpus: Corpus) -> Heads:
    torch.manual_seed(0)
    heads = Heads(recipe.model, build_vocabulary(corpus.examples, recipe.least_word_count, recipe.attribute_words))
    fine = corpus.spread()
    coarse = [features.coarse() for features in fine]
    for network, features in ((heads.detector, fine), (heads.attributes, coarse), (heads.decoder, coarse)):
        for module in network.modules():
            if isinstance(module, FeatureProjection):
                module.calibrate(stack_tokens(features, torch.device("cpu")))
    return heads
