"""Data order and learning rate, as functions of the position in the run."""

import math
from collections.abc import Sequence
from functools import lru_cache

from sopo.core.example import Example
from sopo.core.seeds import derive_random, derive_seed


@lru_cache(maxsize=4)
def _epoch_order(size: int, seed: int, epoch: int) -> list[int]:
    return derive_random(seed, "epoch", epoch).sample(range(size), size)


def row_at(position: int, size: int, seed: int) -> int:
    """Returns the index of the row at a position of the run. Shuffled epochs follow without a gap."""
    epoch, offset = divmod(position, size)
    return _epoch_order(size, seed, epoch)[offset]


def draw(examples: Sequence[Example], seed: int, position: int) -> tuple[Example, int]:
    """Returns the example of a run's `position`-th group, and that group's seed."""
    return examples[row_at(position, len(examples), seed)], derive_seed(seed, position)


def learning_rate(peak: float, step: int, steps: int, warmup_share: float, decay: bool = False) -> float:
    """Returns the rate of a step, counted from 1. It rises to `peak`, and with `decay` falls linearly."""
    warmup = max(math.ceil(warmup_share * steps), 1)
    if step <= warmup:
        return peak * step / warmup
    if decay:
        return peak * (steps + 1 - step) / (steps + 1 - warmup)
    return peak
