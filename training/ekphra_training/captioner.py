"""Trains a captioning model stage by stage, each on what the stages before it predict."""

import logging
from dataclasses import replace

import numpy as np
import torch

from ekphra.config import DetectorConfig, LstmConfig, ModelConfig
from ekphra.features import Features
from ekphra.model import Model, with_detector
from ekphra.networks.heads import Heads
from ekphra.networks.layers import FeatureProjection, PooledProjection
from ekphra.networks.lstm import LstmDecoder
from ekphra_training.corpus import Corpus, extract, stack_tokens
from ekphra_training.datasets.example import left_out
from ekphra_training.evidence import Evidence
from ekphra_training.imageless import find_imageless
from ekphra_training.job import Job
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.objectives.captions import CaptionObjective, caption_corpus
from ekphra_training.objectives.detector import DetectorObjective
from ekphra_training.objectives.self_critical import SelfCriticalObjective
from ekphra_training.phases import Phases
from ekphra_training.recipes import Recipe
from ekphra_training.selection import most_useful_first
from ekphra_training.tuning import grown_heads
from ekphra_training.words import build_vocabulary, read_word_vectors

log = logging.getLogger(__name__)


def train_captioner(job: Job, recipe: Recipe, phases: Phases) -> Model:
    base = None if recipe.model else Model.load(job.base, job.detector)
    config = base.config if base else with_detector(recipe.model or ModelConfig(""), job.detector)
    examples, held_out = most_useful_first(job.examples), job.dev
    learns_boxes = not base and isinstance(config.detector, DetectorConfig)
    reads_boxes = isinstance(config.decoder, LstmConfig) and config.decoder.layout != "none"
    if (learns_boxes or config.needs_layout or (reads_boxes and not base)) and not any(one.objects for one in examples):
        raise ValueError(f"the recipe {config.name} needs --boxes")
    if config.needs_layout:
        left_out("images with no layout", [one.path for one in (*examples, *held_out) if one.objects is None])
        examples, held_out = ([one for one in some if one.objects is not None] for some in (examples, held_out))
    dev = extract(held_out, config.encoder, phases.runtime)
    if not dev or (learns_boxes and not any(example.objects for example in dev.examples)):
        raise ValueError(f"the dev data needs readable images with captions{' and with boxes' * learns_boxes}")
    if not (corpus := extract(examples, config.encoder, phases.runtime, job.max_images)):
        raise ValueError("no training image can be read")
    if imageless := find_imageless(examples) if recipe.imageless else []:
        log.info("%d records with no image teach the decoder from their boxes and captions alone", len(imageless))

    torch.manual_seed(0)
    heads = grown_heads(base, corpus.examples) if base else _new_heads(config, recipe, corpus, job)
    heads.to(phases.device).eval()
    phases.start(config.encoder, corpus.keys, heads.vocabulary, [*corpus.examples, *imageless])
    if base or job.word_vectors:
        phases.depend_on(heads.to_model().id)
    if learns_boxes:
        phases.run("detector", DetectorObjective(heads, corpus, dev), recipe.detector)
    attributes = AttributeObjective(heads, corpus, dev) if config.attributes and not base else None
    if attributes and list(attributes.network.parameters()):
        phases.run("attributes", attributes, recipe.attributes)

    phases.depend_on(config)  # its thresholds and counts shape the evidence
    evidence = Evidence(corpus, imageless, base or heads.to_model(), phases.device)
    evidence.gather(phases.runtime, attributes, job.checkpoints / f"evidence-{phases.identity}.pt")
    captions = CaptionObjective(heads, evidence, dev)
    epochs = max(
        recipe.captions.epochs, float(recipe.least_steps * recipe.captions.batch_size / captions.weights.sum())
    )
    phases.run("captions", captions, replace(recipe.captions, epochs=epochs))
    if recipe.self_critical:
        before = [parameter.detach().clone() for parameter in heads.decoder.parameters()]
        phases.run("self-critical", SelfCriticalObjective(heads, evidence, dev), recipe.self_critical)
        for old, parameter in zip(before, heads.decoder.parameters(), strict=True):
            parameter.data.copy_(old.lerp(parameter.data, recipe.self_critical_share))

    if base:  # its few dev images would set a worse threshold than it has
        heads.config = replace(heads.config, name=job.output.name)
    else:
        confidences = [result.confidence for result in caption_corpus(heads, dev, phases.device)]
        doubtful = round(float(np.quantile(confidences, recipe.doubtful_share)), 2)
        heads.config = replace(heads.config, decoder=replace(heads.config.decoder, low_confidence=doubtful))
    return heads.to_model()


def _new_heads(config: ModelConfig, recipe: Recipe, corpus: Corpus, job: Job) -> Heads:
    vocabulary = build_vocabulary(corpus.examples, recipe.least_word_count, recipe.attribute_words)
    vectors = read_word_vectors(job.word_vectors, vocabulary) if job.word_vectors else {}
    if vectors and isinstance(config.decoder, LstmConfig):
        config = replace(config, decoder=replace(config.decoder, embedding=len(next(iter(vectors.values())))))
    heads = Heads(config, vocabulary)
    for member in heads.decoder.members if vectors and isinstance(heads.decoder, LstmDecoder) else ():
        known = torch.tensor(list(vectors.values()))
        member.embedding.weight.data[list(vectors)] = known * member.embedding.weight.data.std() / known.std()
    fine = corpus.spread()
    for name, network in heads.named_children():
        tokens = stack_tokens(fine if name == "detector" else map(Features.coarse, fine), torch.device("cpu"))
        for module in network.modules():
            if isinstance(module, FeatureProjection | PooledProjection):
                module.calibrate(tokens)
    return heads
