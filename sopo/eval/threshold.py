"""Chooses the probability from which a sentence or a word is flagged."""

from collections.abc import Mapping, Sequence

import numpy as np

from sopo.core.detection import DetectedSpan, Detection, Judged
from sopo.core.example import Example
from sopo.core.spans import count_characters
from sopo.eval.bootstrap import Array

# The candidates are evenly spaced in log-odds, since RL drives probabilities towards 0 and 1.
_THRESHOLDS: Array = 1 / (1 + np.exp(-(np.arange(-120, 121) / 10)))
_SMOOTHING = 5  # candidates on each side


def best_threshold(
    examples: Sequence[Example],
    detections: Mapping[str, Detection],
    least_case_f1: float = 0.0,
    error_share: float = 0.0,
) -> float:
    """Return the threshold with the best span F1, among those that reach `least_case_f1` if any does.

    F1 is averaged over nearby thresholds, so that a few sentences cannot decide it. Of several that tie,
    the middle one is taken. With `error_share`, span F1 is computed as if that share of the rows had errors.
    """
    span_f1 = _span_f1(examples, detections, _faithful_weight(examples, error_share))
    padded = np.pad(span_f1, _SMOOTHING, mode="edge")
    smoothed = np.convolve(padded, np.bartlett(2 * _SMOOTHING + 1), "valid")
    is_allowed = _case_f1(examples, detections) >= least_case_f1
    if is_allowed.any():
        smoothed = np.where(is_allowed, smoothed, -1.0)
    best = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return float(_THRESHOLDS[best[len(best) // 2]])


def _faithful_weight(examples: Sequence[Example], error_share: float) -> float:
    """Return how many times each faithful row must count for this share of the rows to have errors."""
    flawed = sum(example.hallucinated for example in examples)
    if not error_share or flawed == len(examples):
        return 1.0
    return flawed * (1 - error_share) / (error_share * (len(examples) - flawed))


def _span_f1(
    examples: Sequence[Example], detections: Mapping[str, Detection], faithful_weight: float
) -> Array:
    """Return the span F1 at each threshold."""
    hit = np.zeros_like(_THRESHOLDS)
    predicted = np.zeros_like(_THRESHOLDS)
    for example in examples:
        weight = 1.0 if example.hallucinated else faithful_weight
        for part in _parts(detections[example.id]):
            counts = count_characters([(part.start, part.end)], example.spans)
            is_flagged = part.agreement >= _THRESHOLDS
            hit[is_flagged] += counts.hit
            predicted[is_flagged] += weight * counts.predicted
    gold = sum(count_characters((), example.spans).gold for example in examples)
    return np.asarray(2 * hit / np.maximum(predicted + gold, 1))


def _case_f1(examples: Sequence[Example], detections: Mapping[str, Detection]) -> Array:
    """Return the case F1 at each threshold."""
    hit = np.zeros_like(_THRESHOLDS)
    predicted = np.zeros_like(_THRESHOLDS)
    for example in examples:
        if parts := _parts(detections[example.id]):
            is_flagged = max(part.agreement for part in parts) >= _THRESHOLDS
            predicted[is_flagged] += 1
            if example.hallucinated:
                hit[is_flagged] += 1
    gold = sum(example.hallucinated for example in examples)
    return np.asarray(2 * hit / np.maximum(predicted + gold, 1))


def _parts(found: Detection) -> Sequence[DetectedSpan]:
    """Return the scored parts of a response. A row that failed has none."""
    if isinstance(found, Judged) and found.parts:
        return found.parts
    return ()
