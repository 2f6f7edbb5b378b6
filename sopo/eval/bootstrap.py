"""Paired bootstrap intervals. Every metric here is a function of sums over rows, so a draw is one product."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRAWS = 10_000
_CHUNK = 1 << 22  # resampled units at a time


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, draws: Array) -> "Estimate":
        """With the 95% percentile interval."""
        return cls(float(value), *map(float, np.percentile(draws, [2.5, 97.5])))


def resample(
    systems: Sequence[Sequence[Array]],
    statistic: Callable[[Array], Array],
    units: Sequence[object],
    draws: int,
    seed: int = 0,
) -> list[Array]:
    """Each system's statistic in each draw, all on the same resampled units.

    A system has one [rows, columns] table of counts for each of its runs. Its statistic is their mean, plus
    that mean's own error. `statistic` maps sums of the columns, on the last axis, to values.
    """
    numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
    counts = np.stack([table for runs in systems for table in runs], axis=1)
    by_unit = np.zeros((len(numbers), *counts.shape[1:]))
    np.add.at(by_unit, [numbers[unit] for unit in units], counts)
    random, size, chunks = np.random.default_rng(seed), len(numbers), []
    for start in range(0, draws, step := max(_CHUNK // size, 1)):
        picks = random.integers(size, size=(min(step, draws - start), size))
        picks += size * np.arange(len(picks))[:, None]
        weights = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        chunks.append(statistic(np.tensordot(weights.astype(float), by_unit, 1)))
    edges = np.cumsum([len(runs) for runs in systems])[:-1]
    drawn = np.split(np.concatenate(chunks), edges, axis=1)
    observed = np.split(statistic(by_unit.sum(0)), edges)
    return [
        values.mean(1) + _run_error(runs, draws, random) for values, runs in zip(drawn, observed, strict=True)
    ]


def _run_error(runs: Array, draws: int, random: np.random.Generator) -> Array:
    """By Student's t. Resampling three seeds would call one in five equal methods different."""
    if len(runs) == 1:
        return np.zeros(draws)
    errors: Array = random.standard_t(len(runs) - 1, draws) * runs.std(ddof=1) / np.sqrt(len(runs))
    return errors


def p_value(differences: Array, units: float = math.inf) -> float:
    """Two-sided, and never below the chance that all of so many units fall on one side."""
    tail = min(int((differences <= 0).sum()), int((differences >= 0).sum()))
    return min(max(2 * (tail + 1) / (len(differences) + 1), math.pow(2, 1 - units)), 1.0)


def ratio(sums: Array) -> Array:
    """The first column over the second."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return sums[..., 0] / sums[..., 1]
