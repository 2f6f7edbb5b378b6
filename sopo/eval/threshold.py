"""Chooses the probability above which a sentence or a token is flagged."""

from collections.abc import Mapping, Sequence

import numpy as np

from sopo.core.detection import Detection, Judged
from sopo.core.example import Example
from sopo.core.spans import count_characters

_GRID = np.arange(-120, 121) / 10  # in log-odds, since RL drives probabilities towards 0 and 1
_SMOOTHING = 5  # grid points on each side


def best_threshold(examples: Sequence[Example], detections: Mapping[str, Detection]) -> float:
    """The best for span F1, averaged over nearby thresholds so that a few sentences cannot decide it."""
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
    best = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return float(thresholds[best[len(best) // 2]])
