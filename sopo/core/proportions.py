"""An interval and a paired test for counts of yes and no."""

import math

FEWEST_UNITS = 6  # five that all agree would do so by chance more than one time in twenty
_Z = 1.959963984540054


def wilson(hits: float, total: float) -> tuple[float, float]:
    """The 95% interval, which does not collapse at a count of 0."""
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def mcnemar(wins: int, losses: int) -> float:
    """Exact and two-sided, from the pairs that differ."""
    total, term, tail = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        tail += term
        term = term * (total - count) // (count + 1)
    return min(2 * tail / (1 << total), 1.0)
