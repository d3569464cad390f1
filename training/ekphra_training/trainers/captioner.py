"""Trains a captioning model stage by stage, each on what the stages before it predict."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ekphra.models.config import DetectorConfig, LstmConfig, ModelConfig, TagsConfig
from ekphra.models.model import Model, back_end
from ekphra_training.data.corpus import extract, translated
from ekphra_training.data.example import left_out
from ekphra_training.data.imageless import find_imageless
from ekphra_training.data.selection import most_useful_first
from ekphra_training.data.text_cache import text_vectors
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.objectives.captions import CaptionObjective, caption_corpus
from ekphra_training.objectives.detector import DetectorObjective
from ekphra_training.objectives.evidence import Evidence
from ekphra_training.objectives.reranker import RerankerObjective
from ekphra_training.objectives.self_critical import SelfCriticalObjective
from ekphra_training.objectives.synthesis import SynthesisObjective
from ekphra_training.objectives.tags import TagObjective
from ekphra_training.recipes import Recipe
from ekphra_training.trainers.calibration import calibrate
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.new_heads import new_heads, new_vocabulary, word_vectors
from ekphra_training.trainers.phases import Phases
from ekphra_training.trainers.tuning import grown_heads
from ekphra_training.vocab.subwords import common_spelling

log = logging.getLogger(__name__)


def train_captioner(job: Job, recipe: Recipe, phases: Phases) -> Model:
    base = None if recipe.model else Model.load(job.base, job.detector)
    config = base.config if base else recipe.model or ModelConfig("")
    if job.detector:
        config = replace(config, detector=back_end(job.detector))
    examples, held_out = most_useful_first(job.examples), job.all_dev
    learns_boxes = not base and isinstance(config.detector, DetectorConfig)
    reads_boxes = isinstance(config.decoder, LstmConfig) and config.decoder.layout != "none"
    if (learns_boxes or config.needs_layout or (reads_boxes and not base)) and not any(one.objects for one in examples):
        raise ValueError(f"the recipe {config.name} needs --boxes")
    if config.needs_layout:
        left_out("images with no layout", [one.path for one in (*examples, *held_out) if one.objects is None])
        examples, held_out = ([one for one in some if one.objects is not None] for some in (examples, held_out))
    labelled = job.open_pictures()
    examples, limit = [*labelled, *examples], job.max_images and job.max_images + len(labelled)
    dev = extract(held_out, config.backbone, phases.runtime)
    if not dev or (learns_boxes and not any(example.objects for example in dev.examples)):
        raise ValueError(f"the dev data needs readable images with captions{' and with boxes' * learns_boxes}")
    if not (corpus := extract(examples, config.backbone, phases.runtime, limit)):
        raise ValueError("no training image can be read")
    if base:
        corpus, dev = (translated(one, base, phases.runtime) for one in (corpus, dev))
    if imageless := find_imageless(examples) if recipe.imageless else []:
        log.info("%d records with no image teach the decoder from their boxes and captions alone", len(imageless))

    seen = {one.path for one in corpus.examples}
    if unseen := [*(one for one in examples if one.path not in seen), *job.texts] if recipe.synthesis else []:
        log.info("%d records whose images are absent or not encoded get synthetic ones", len(unseen))

    torch.manual_seed(0)
    every = [*corpus.examples, *unseen]
    if base:
        heads, written = grown_heads(base, corpus.examples)
    else:
        written = common_spelling(text for one in every for text in one.captions) if recipe.subwords else str
        heads = new_heads(config, corpus, new_vocabulary(config, recipe, every, written), job, phases.runtime)
    heads.to(phases.device).eval()
    phases.start(config.encoder, corpus.keys, heads.vocabulary, [*corpus.examples, *imageless, *unseen])
    if base or job.word_vectors:
        phases.depend_on(heads.to_model().id)
    if learns_boxes:
        phases.run("detector", DetectorObjective(heads, corpus, dev, recipe.balanced), recipe.detector)
    if recipe.synthesis and unseen:
        encode = partial(text_vectors, encoder=config.encoder, runtime=phases.runtime)
        words = word_vectors(heads, phases.runtime).to(phases.device)
        synthesis = SynthesisObjective(heads.vocabulary, words, encode, corpus, unseen, dev)
        phases.run("synthesis", synthesis, recipe.synthesis)
        corpus = synthesis.extended()
    attributes: AttributeObjective | TagObjective | None = None
    if isinstance(config.attributes, TagsConfig) and not base:
        attributes = TagObjective(heads, word_vectors(heads, phases.runtime).to(phases.device), corpus, dev)
    elif config.attributes and not base:
        attributes = AttributeObjective(heads, corpus, dev)
    if attributes and list(attributes.network.parameters()):
        phases.run("attributes", attributes, recipe.attributes)
    if config.reranker and not base:
        phases.run("reranker", RerankerObjective(heads, corpus, dev), recipe.reranker)

    phases.depend_on(config)  # its thresholds and counts shape the evidence
    evidence = Evidence(corpus, imageless, base or heads.to_model(), phases.device)
    evidence.gather(phases.runtime, attributes, job.checkpoints / f"evidence-{phases.identity}.pt")
    captions = CaptionObjective(heads, evidence, dev, written, sampled=recipe.subwords)
    epochs = max(
        recipe.captions.epochs, float(recipe.least_steps * recipe.captions.batch_size / captions.weights.sum())
    )
    phases.run("captions", captions, replace(recipe.captions, epochs=epochs))
    if recipe.self_critical:
        before = [parameter.detach().clone() for parameter in heads.decoder.parameters()]
        phases.run("self-critical", SelfCriticalObjective(heads, evidence, dev, written), recipe.self_critical)
        for old, parameter in zip(before, heads.decoder.parameters(), strict=True):
            parameter.data.copy_(old.lerp(parameter.data, recipe.self_critical_share))

    if base:
        heads.config = replace(heads.config, name=job.output.name)
    if config.reranker:
        calibrate(heads, dev, phases.runtime)
    elif not base:  # whose few dev images would set a worse threshold than it has
        confidences = [result.confidence for result in caption_corpus(heads, dev, phases.device)]
        doubtful = round(float(np.quantile(confidences, recipe.doubtful_share)), 2)
        heads.config = replace(heads.config, decoder=replace(heads.config.decoder, low_confidence=doubtful))
    return heads.to_model()
