"""Chooses the probability above which a sentence or a token is flagged."""

from collections.abc import Mapping, Sequence

import numpy as np

from sopo.core.detection import Detection, Judged
from sopo.core.example import Example
from sopo.core.spans import count_characters
from sopo.eval.bootstrap import Array

_GRID = np.arange(-120, 121) / 10  # in log-odds, since RL drives probabilities towards 0 and 1
_SMOOTHING = 5  # grid points on each side


def best_threshold(
    examples: Sequence[Example], detections: Mapping[str, Detection], least_case_f1: float = 0.0
) -> float:
    """The best for span F1, averaged over nearby thresholds so that a few sentences cannot decide it.

    Only those that reach `least_case_f1` are considered, if any does.
    """
    thresholds = 1 / (1 + np.exp(-_GRID))
    hit, predicted = np.zeros((2, len(_GRID)))
    for example in examples:
        found = detections[example.id]
        for each in found.parts or () if isinstance(found, Judged) else ():
            counts = count_characters([(each.start, each.end)], example.spans)
            flagged = thresholds <= each.agreement
            hit, predicted = hit + flagged * counts.hit, predicted + flagged * counts.predicted
    gold = sum(count_characters((), example.spans).gold for example in examples)
    scores = np.pad(2 * hit / np.maximum(predicted + gold, 1), _SMOOTHING, mode="edge")
    smoothed = np.convolve(scores, np.bartlett(2 * _SMOOTHING + 1), "valid")
    if (allowed := _case_f1(examples, detections, thresholds) >= least_case_f1).any():
        smoothed = np.where(allowed, smoothed, -1.0)
    best = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return float(thresholds[best[len(best) // 2]])


def _case_f1(examples: Sequence[Example], detections: Mapping[str, Detection], thresholds: Array) -> Array:
    hit, flags = np.zeros((2, len(thresholds)))
    for example in examples:
        found = detections[example.id]
        if isinstance(found, Judged) and found.parts:
            flagged = thresholds <= max(each.agreement for each in found.parts)
            hit, flags = hit + flagged * example.hallucinated, flags + flagged
    gold = sum(example.hallucinated for example in examples)
    return np.asarray(2 * hit / np.maximum(flags + gold, 1))
