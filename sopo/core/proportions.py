"""Intervals and tests for counts of yes and no."""

import math
from collections.abc import Sequence

Count = tuple[float, float]  # hits, and their total

FEWEST_UNITS = 6  # five that all agree would do so by chance more than one time in twenty
_Z = 1.959963984540054


def wilson(hits: float, total: float, z: float = _Z) -> tuple[float, float]:
    """Returns Wilson's 95% interval of a share, which does not collapse at a count of 0."""
    centre = (hits + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def newcombe(first: Count, second: Count, correlation: float = 0.0, z: float = _Z) -> tuple[float, float]:
    """Returns the 95% interval of the second share less the first, from the Wilson interval of each."""
    old, new = (hits / total for hits, total in (first, second))
    old_low, old_high = wilson(*first, z)
    new_low, new_high = wilson(*second, z)

    def joined(one: float, other: float) -> float:
        return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0.0))

    below, above = joined(new - new_low, old_high - old), joined(new_high - new, old - old_low)
    return new - old - below, new - old + above


def fisher(first: Count, second: Count) -> float:
    """Returns the p-value of Fisher's exact test on the rounded counts, as twice the smaller tail."""
    from scipy.stats import fisher_exact  # it is slow to import

    table = [[round(hits), round(total) - round(hits)] for hits, total in (first, second)]
    smaller_tail = min(fisher_exact(table, alternative=side).pvalue for side in ("less", "greater"))
    return min(2 * float(smaller_tail), 1.0)


def mcnemar(wins: int, losses: int) -> float:
    """Returns the two-sided p-value of McNemar's exact test, from the pairs whose sides differ."""
    from scipy.stats import binom  # it is slow to import

    smaller_tail = binom.cdf(min(wins, losses), wins + losses, 0.5)
    return min(2 * float(smaller_tail), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrects p-values for the number of tests by Holm's method, and returns them in the same order."""
    count = len(p_values)
    adjusted = [0.0] * count
    highest = 0.0
    smallest_first = sorted(range(count), key=lambda index: p_values[index])
    for rank, index in enumerate(smallest_first):
        highest = max(highest, (count - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
