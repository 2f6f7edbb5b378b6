"""How well a detector's scores rank the responses, and whether they can be read as probabilities."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sopo.core.files import JsonObject

_BINS = 10
_WANTED = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def auroc_and_precision(hits: NDArray[np.number], misses: NDArray[np.number]) -> tuple[float, float]:
    """AUROC and average precision, from the positives and negatives at each score, the highest first."""
    caught, alarms = hits.cumsum(), misses.cumsum()
    auroc = misses @ (caught - hits / 2) / (caught[-1] * alarms[-1])
    return float(auroc), float(hits @ (caught / np.maximum(caught + alarms, 1)) / caught[-1])


def rank(scores: Sequence[float], truths: Sequence[bool]) -> JsonObject | None:
    """None unless there are rows of both kinds."""
    values, positive = np.array(scores), np.array(truths)
    if positive.all() or not positive.any():
        return None
    levels, ranks = np.unique(-values, return_inverse=True)
    hits, misses = np.bincount(ranks, positive), np.bincount(ranks, ~positive)
    auroc, average_precision = auroc_and_precision(hits, misses)
    precision, recall = hits.cumsum() / (hits + misses).cumsum(), hits.cumsum() / hits.sum()
    thresholds = []
    for wanted in _WANTED:
        if (enough := precision >= wanted).any():
            best = np.argmax(recall * enough)
            reached = {"precision": float(precision[best]), "recall": float(recall[best])}
            thresholds.append({"wanted": wanted, "threshold": abs(float(levels[best])), **reached})
    gaps = np.bincount(np.minimum(values * _BINS, _BINS - 1).astype(int), values - positive)
    return {
        "auroc": auroc,
        "average_precision": average_precision,
        "brier": float(np.mean((values - positive) ** 2)),
        "calibration_error": float(np.abs(gaps).sum() / len(values)),
        "thresholds": thresholds,
    }
