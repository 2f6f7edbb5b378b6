"""A second test of a change in the flag rate, which counts each context once.

The test of rows loses its power when a rate is 0 or 1, or when one context holds most of the rows.
"""

import math
from statistics import fmean

from sopo.core.proportions import FEWEST_UNITS

Counts = dict[str, tuple[int, int]]  # the checked rows and the flags of each context


def change_by_context(old: Counts, new: Counts) -> tuple[float, float]:
    """A score that is positive if the contexts' own rates rose, and its two-sided p-value.

    The score is that of a permutation test, by the normal approximation. A context in both files may swap
    sides, and the other contexts may be dealt out anew.
    """
    before, after = _rates(old), _rates(new)
    shifts = [(after[source] - before[source]) / 2 for source in before.keys() & after.keys()]
    only_old = [rate for source, rate in before.items() if source not in after]
    only_new = [rate for source, rate in after.items() if source not in before]
    total, variance = math.fsum(shifts), math.fsum(shift**2 for shift in shifts)
    telling = sum(shift != 0 for shift in shifts)
    if min(len(only_old), len(only_new)) >= FEWEST_UNITS:
        pooled = only_old + only_new
        mean, size = fmean(pooled), len(pooled)
        total += math.fsum(rate - mean for rate in only_new)
        spread = math.fsum((rate - mean) ** 2 for rate in pooled)
        variance += spread * len(only_old) * len(only_new) / (size * (size - 1))
        higher = only_new if fmean(only_new) > mean else only_old
        telling += sum(rate > 0 for rate in higher)
    if telling < FEWEST_UNITS or not variance:  # the approximation makes too much of a stray flag
        return 0.0, 1.0
    score = total / math.sqrt(variance)
    return score, math.erfc(abs(score) / math.sqrt(2))


def _rates(counts: Counts) -> dict[str, float]:
    return {source: flags / rows for source, (rows, flags) in counts.items()}
