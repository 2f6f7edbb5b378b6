"""Intervals and tests for counts of yes and no."""

import math
from collections.abc import Sequence

Count = tuple[float, float]  # hits, and their total

FEWEST_UNITS = 6  # five that all agree would do so by chance more than one time in twenty
_Z = 1.959963984540054


def wilson(hits: float, total: float, z: float = _Z) -> tuple[float, float]:
    """The 95% interval, which does not collapse at a count of 0."""
    centre = (hits + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def newcombe(first: Count, second: Count, correlation: float = 0.0, z: float = _Z) -> tuple[float, float]:
    """The 95% interval of the second share less the first, from the Wilson interval of each."""
    old, new = (hits / total for hits, total in (first, second))
    (old_low, old_high), (new_low, new_high) = wilson(*first, z), wilson(*second, z)

    def joined(one: float, other: float) -> float:
        return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0.0))

    below, above = joined(new - new_low, old_high - old), joined(new_high - new, old - old_low)
    return new - old - below, new - old + above


def fisher(first: Count, second: Count) -> float:
    """Exact, from the counts rounded: twice the smaller tail."""
    (hits, total), (other_hits, other_total) = map(round, first), map(round, second)
    both = hits + other_hits

    def log_ways(size: int, chosen: int) -> float:
        return math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)

    def chance(count: int) -> float:
        ways = log_ways(total, count) + log_ways(other_total, both - count)
        return math.exp(ways - log_ways(total + other_total, both))

    tails = range(max(both - other_total, 0), hits + 1), range(hits, min(both, total) + 1)
    return min(1.0, *(2 * math.fsum(map(chance, tail)) for tail in tails))


def mcnemar(wins: int, losses: int) -> float:
    """Exact and two-sided, from the pairs that differ."""
    total, term, tail = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        tail += term
        term = term * (total - count) // (count + 1)
    return min(2 * tail / (1 << total), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(max(highest, (len(p_values) - rank) * p_values[index]), 1.0)
    return adjusted
