"""How well confidences tell good captions from poor ones."""

import numpy as np

HUMAN_CIDER = 0.75  # the median, on COCO, of one person's caption against the others'
BINS = 10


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
