"""How well a detector's scores rank the responses, and whether they can be read as probabilities."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

_CALIBRATION_BINS = 10
_WANTED_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


class OperatingPoint(TypedDict):
    """The threshold with the best recall among those that reach a wanted precision."""

    wanted: float
    threshold: float
    precision: float
    recall: float


class Ranking(TypedDict):
    auroc: float
    average_precision: float
    brier: float
    calibration_error: float
    thresholds: list[OperatingPoint]


def auroc_and_precision(hits: NDArray[np.number], misses: NDArray[np.number]) -> tuple[float, float]:
    """Return AUROC and average precision.

    `hits` and `misses` count the positive and the negative rows at each distinct score, the highest first.
    """
    caught, alarms = hits.cumsum(), misses.cumsum()
    positives, negatives = caught[-1], alarms[-1]
    # Each negative row is outranked by the positives with a higher score, and by half of those that tie.
    auroc = misses @ (caught - hits / 2) / (positives * negatives)
    precision = caught / np.maximum(caught + alarms, 1)
    return float(auroc), float(hits @ precision / positives)


def calibration_error(probabilities: NDArray[np.floating], happened: NDArray[np.bool_]) -> float:
    """Return the mean distance between probabilities and how often they come true, over ten equal bins."""
    bins = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    error_by_bin = np.bincount(bins, probabilities - happened)
    return float(np.abs(error_by_bin).sum() / len(probabilities))


def rank(scores: Sequence[float], truths: Sequence[bool]) -> Ranking | None:
    """Measure how well the scores tell the true rows from the others. Without both kinds, return None."""
    values, positive = np.array(scores), np.array(truths)
    if positive.all() or not positive.any():
        return None
    negated_levels, ranks = np.unique(-values, return_inverse=True)  # negated, to put the highest first
    hits, misses = np.bincount(ranks, positive), np.bincount(ranks, ~positive)
    auroc, average_precision = auroc_and_precision(hits, misses)

    precision = hits.cumsum() / (hits + misses).cumsum()
    recall = hits.cumsum() / hits.sum()
    points: list[OperatingPoint] = []
    for wanted in _WANTED_PRECISIONS:
        is_enough = precision >= wanted
        if is_enough.any():
            best = np.argmax(np.where(is_enough, recall, 0))
            point = OperatingPoint(
                wanted=wanted,
                threshold=abs(float(negated_levels[best])),
                precision=float(precision[best]),
                recall=float(recall[best]),
            )
            points.append(point)

    return {
        "auroc": auroc,
        "average_precision": average_precision,
        "brier": float(np.mean((values - positive) ** 2)),
        "calibration_error": calibration_error(values, positive),
        "thresholds": points,
    }
