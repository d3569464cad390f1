"""Makes the confidence a probability: that a caption matches people's captions as well as a person's does."""

from dataclasses import replace

import numpy as np

from ekphra.networks.heads import Heads
from ekphra.parallel import batches
from ekphra.runtimes import Runtime
from ekphra.stages import AttributeStage, DecoderStage, DetectorStage
from ekphra_training.cider import cider_each
from ekphra_training.corpus import Corpus
from ekphra_training.scenes import run_stages

HUMAN_CIDER = 0.75  # the median, on COCO, of one person's caption against the others'
DOUBTFUL = 0.4
BINS = 10


def calibrate(heads: Heads, dev: Corpus, runtime: Runtime) -> None:
    """Logistic regression on the dev captions, as the serving runtime writes them."""
    assert heads.config.judge
    model = heads.to_model()
    scenes = run_stages([DetectorStage, AttributeStage], dev, model, runtime, lambda _, scene: scene)
    decoder = DecoderStage(model, runtime)
    drafts = [best for batch in batches(scenes, runtime.batch_size) for best, *_ in decoder.draft(batch)]
    good = cider_each([draft.text for draft in drafts], dev.examples) >= HUMAN_CIDER
    judged = [index for index, draft in enumerate(drafts) if draft.signs]
    weights = _logistic_regression(np.array([drafts[index].signs for index in judged]), good[judged])
    judge = replace(heads.config.judge, calibration=tuple(round(weight, 3) for weight in weights.tolist()))
    heads.config = replace(heads.config, judge=judge, decoder=replace(heads.config.decoder, low_confidence=DOUBTFUL))


def _logistic_regression(inputs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """By Newton's method, with just enough decay to keep it finite."""
    weights, decay = np.zeros(inputs.shape[1]), 0.01 * np.eye(inputs.shape[1])
    for _ in range(12):
        chances = 0.5 + 0.5 * np.tanh(inputs @ weights / 2)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + decay
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - outcomes) + decay @ weights)
    return weights


def score_confidence(confidences: np.ndarray, ciders: np.ndarray) -> dict[str, float]:
    """Times 100: the expected calibration error, over bins of equal width; and the CIDEr of the outer quarters."""
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, confidences - (ciders >= HUMAN_CIDER))).sum() / len(bins)
    ranked, quarter = ciders[np.argsort(confidences, kind="stable")], max(len(ciders) // 4, 1)
    return {
        "calibration error": 100 * float(error),
        "CIDEr, surest quarter": 100 * float(ranked[-quarter:].mean()),
        "CIDEr, least sure quarter": 100 * float(ranked[:quarter].mean()),
    }
