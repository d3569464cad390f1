"""Makes the confidence a probability: that a caption matches people's captions as well as a person's does."""

from dataclasses import replace

import numpy as np

from ekphra.networks.heads import Heads
from ekphra.runtimes import Runtime
from ekphra.stages import AttributeStage, DecoderStage, DetectorStage
from ekphra.stages.base import Batch
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.metrics.cider import cider_each
from ekphra_training.metrics.confidence import HUMAN_CIDER

DOUBTFUL = 0.4


def calibrate(heads: Heads, dev: Corpus, runtime: Runtime) -> None:
    """Logistic regression on the dev captions, as the serving runtime writes them."""
    assert heads.config.reranker
    model = heads.to_model()
    scenes = predict_corpus([DetectorStage, AttributeStage], dev, model, runtime, lambda _, scene: scene)
    decoder = DecoderStage(model, runtime)
    runs = batches(scenes, runtime.batch_size)
    hypotheses = [best for run in runs for best, *_ in decoder.hypotheses(Batch.of(run, runtime), run)]
    good = cider_each([hypothesis.text for hypothesis in hypotheses], dev.examples) >= HUMAN_CIDER
    predicted = [index for index, hypothesis in enumerate(hypotheses) if hypothesis.signs]
    signs = np.array([hypotheses[index].signs for index in predicted])
    weights = _logistic_regression(signs, good[predicted], np.array(heads.config.reranker.calibration))
    reranker = replace(heads.config.reranker, calibration=tuple(round(weight, 3) for weight in weights.tolist()))
    heads.config = replace(
        heads.config, reranker=reranker, decoder=replace(heads.config.decoder, low_confidence=DOUBTFUL)
    )


def _logistic_regression(inputs: np.ndarray, outcomes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """By Newton's method. The slopes of an earlier calibration count as much as a few examples do."""
    weights, decay = np.zeros(len(prior)), np.diag([0.1, *[2.0 if prior.any() else 0.01] * (len(prior) - 1)])
    for _ in range(12):
        chances = 0.5 + 0.5 * np.tanh(inputs @ weights / 2)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + decay
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - outcomes) + decay @ (weights - prior))
    return weights
