"""Paired bootstrap intervals. Every metric here is a function of sums over rows, so a draw is one product."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRAWS = 10_000
_CHUNK = 1 << 22  # the most resampled units that are held in memory at once


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, draws: Array) -> "Estimate":
        """Return the value with the 95% percentile interval of its bootstrap draws."""
        low, high = np.percentile(draws, [2.5, 97.5])
        return cls(float(value), float(low), float(high))


def resample(
    systems: Sequence[Sequence[Array]],
    statistic: Callable[[Array], Array],
    units: Sequence[object],
    draws: int,
    seed: int = 0,
) -> list[Array]:
    """Return each system's statistic in each draw. All systems are scored on the same resampled units.

    A system has one [rows, columns] table of counts for each of its runs, and `units` names the unit that
    each row belongs to. `statistic` maps sums of the columns, on the last axis, to values. A system's value
    in a draw is the mean over its runs, plus a draw of that mean's own error.
    """
    numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
    counts = np.stack([table for runs in systems for table in runs], axis=1)  # [rows, runs, columns]
    by_unit = np.zeros((len(numbers), *counts.shape[1:]))
    np.add.at(by_unit, [numbers[unit] for unit in units], counts)

    random = np.random.default_rng(seed)
    draws_at_once = max(_CHUNK // len(numbers), 1)
    chunks = []
    for done in range(0, draws, draws_at_once):
        weights = _times_drawn(min(draws_at_once, draws - done), len(numbers), random)
        sums = np.tensordot(weights, by_unit, 1).astype(np.float64, copy=False)
        chunks.append(statistic(sums))

    first_runs = np.cumsum([len(runs) for runs in systems])[:-1]  # where each further system begins
    drawn = np.split(np.concatenate(chunks), first_runs, axis=1)
    observed = np.split(statistic(by_unit.sum(0)), first_runs)
    return [
        values.mean(1) + _run_error(runs, draws, random) for values, runs in zip(drawn, observed, strict=True)
    ]


def _times_drawn(draws: int, units: int, random: np.random.Generator) -> Array:
    """Return a [draws, units] table of how often each draw, with replacement, picks each unit."""
    picks = random.integers(units, size=(draws, units))
    picks += units * np.arange(draws)[:, None]  # gives each draw its own range, so one count serves all
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)


def _run_error(runs: Array, draws: int, random: np.random.Generator) -> Array:
    """Draw errors of the mean over runs from Student's t.

    Resampling the runs instead would, with three seeds, call one in five equal methods different.
    """
    if len(runs) == 1:
        return np.zeros(draws)
    errors: Array = random.standard_t(len(runs) - 1, draws) * runs.std(ddof=1) / np.sqrt(len(runs))
    return errors


def p_value(differences: Array, units: float = math.inf) -> float:
    """Return the two-sided p-value of these drawn differences.

    It is never below the chance that all of so many `units` fall on the same side.
    """
    tail = min(int((differences <= 0).sum()), int((differences >= 0).sum()))
    estimate = 2 * (tail + 1) / (len(differences) + 1)
    least = math.pow(2, 1 - units)
    return min(max(estimate, least), 1.0)


def ratio(sums: Array) -> Array:
    """Return the first column divided by the second."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return sums[..., 0] / sums[..., 1]
