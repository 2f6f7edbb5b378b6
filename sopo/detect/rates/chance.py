"""Tests whether chance explains the difference between two flag rates.

Rows that share a context tend to share a verdict, so the main test shuffles whole contexts between the two
sides. It needs no model of how alike the rows are. It can mistake unequal numbers of rows for a change, so
a second test, of single rows, must agree with it.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sopo.core.proportions import fisher

Array = NDArray[np.float64]
Counts = NDArray[np.int64]

DRAWS = 10_000
_DRAWS_AT_ONCE = 200
_ENOUGH_EXTREMES = 60  # After this many shuffles as extreme as the data, p is known well enough.
_UNLIKE_SIZES = 3  # The standard errors by which the two sides' sizes of context may differ.
_EXACT_VARIANCE = 30  # For a count that varies more, the normal curve is as good as Fisher's test.


class Context(NamedTuple):
    """The rows of one context, or of one conversation, and how many of them are flagged."""

    rows: int
    flags: int

    @property
    def rate(self) -> float:
        return self.flags / self.rows


@dataclass(frozen=True)
class Sides:
    """The contexts of a comparison: those on one side alone, and pairs of an old and a new one.

    Contexts with the same numbers of rows and flags are of one kind, and only each kind's count is kept.
    """

    old: Counter[Context] = field(default_factory=Counter)
    new: Counter[Context] = field(default_factory=Counter)
    pairs: Counter[tuple[Context, Context]] = field(default_factory=Counter)


def total(contexts: Counter[Context]) -> Context:
    """Adds up the rows and the flags of all the contexts."""
    rows = sum(kind.rows * count for kind, count in contexts.items())
    flags = sum(kind.flags * count for kind, count in contexts.items())
    return Context(rows, flags)


def p_of_change(sides: Sides, change: float, draws: int = DRAWS) -> float:
    """Returns the two-sided p-value of a change, which is the new rate less the old one.

    It is the larger of the two tests' p-values. Only evidence in the direction of the change counts.
    """
    if change == 0:
        return 1.0
    direction = 1 if change > 0 else -1
    by_rows = p_by_rows(sides, direction)
    if by_rows == 1:
        return 1.0
    return max(by_rows, _p_by_contexts(sides, direction, draws))


def p_by_rows(sides: Sides, direction: int) -> float:
    """Runs Mantel and Haenszel's test. Each pair is a stratum, and the other contexts make one more."""
    strata = sides.pairs.copy()
    unpaired_old, unpaired_new = total(sides.old), total(sides.new)
    if unpaired_old.rows and unpaired_new.rows:
        strata[unpaired_old, unpaired_new] += 1

    surplus = variance = 0.0  # of the new side's flags, over what equal rates would give it
    for (old, new), count in strata.items():
        rows, flags = old.rows + new.rows, old.flags + new.flags
        surplus += count * (new.flags - new.rows * flags / rows)
        variance += count * old.rows * new.rows * flags * (rows - flags) / (rows**2 * (rows - 1))

    evidence = direction * surplus - 0.5  # with the correction for continuity
    if evidence <= 0:
        return 1.0
    if not sides.pairs and variance < _EXACT_VARIANCE:
        return fisher((unpaired_old.flags, unpaired_old.rows), (unpaired_new.flags, unpaired_new.rows))
    return math.erfc(evidence / math.sqrt(2 * variance))


def _p_by_contexts(sides: Sides, direction: int, draws: int) -> float:
    """Runs a permutation test, in which each pair may swap sides and the other contexts are dealt anew.

    The statistic is the larger of two standardised sums, one for each weighting of `_weights`.
    """
    # Both lists are sorted, so that the draws do not depend on the order of a file's rows.
    pairs = sorted((old, new) for old, new in sides.pairs if old.rate != new.rate)
    kinds = sorted(sides.old + sides.new) if sides.old and sides.new else []
    pair_counts = np.array([sides.pairs[pair] for pair in pairs], dtype=np.int64)
    kind_counts = np.array([sides.old[kind] + sides.new[kind] for kind in kinds], dtype=np.int64)
    new_counts = np.array([sides.new[kind] for kind in kinds], dtype=np.int64)

    weigh_by_size = bool(kinds) and _are_alike_in_size(sides.old, sides.new)
    shifts = direction * _pair_shifts(pairs)
    scores = direction * _kind_scores(kinds, kind_counts, weigh_by_size)
    variance = pair_counts @ shifts**2
    if kinds:
        size = kind_counts.sum()
        variance += kind_counts @ scores**2 * sides.old.total() * sides.new.total() / (size * (size - 1))
    if not variance.all():
        return 1.0

    def statistic(kept: Counts, dealt: Counts) -> Array:
        """`kept` counts the pairs that do not swap, and `dealt` the other contexts on the new side."""
        sums = (2 * kept - pair_counts) @ shifts + dealt @ scores
        return np.asarray((sums / np.sqrt(variance)).max(axis=-1))

    observed = statistic(pair_counts, new_counts)
    generator = np.random.default_rng(0)
    extremes, drawn = 0.0, 0
    while drawn < draws and extremes < _ENOUGH_EXTREMES:
        kept = generator.binomial(pair_counts, 0.5, (_DRAWS_AT_ONCE, len(pairs)))
        dealt = generator.multivariate_hypergeometric(kind_counts, int(new_counts.sum()), _DRAWS_AT_ONCE)
        shuffled = statistic(kept, dealt)
        # A shuffle that ties with the data counts half.
        extremes += float(np.where(np.isclose(shuffled, observed), 0.5, shuffled > observed).sum())
        drawn += _DRAWS_AT_ONCE
    return min(2 * (extremes + 1) / (drawn + 1), 1.0)


def _weights(rows: list[float]) -> Array:
    """Returns two weights for each context: 1, and the square root of its rows."""
    return np.column_stack([np.ones(len(rows)), np.sqrt(rows)])


def _pair_shifts(pairs: list[tuple[Context, Context]]) -> Array:
    """Returns how far each pair's new rate is from the mean of its two rates, under each weighting."""
    distances = np.array([(new.rate - old.rate) / 2 for old, new in pairs])
    harmonic_rows = [2 / (1 / old.rows + 1 / new.rows) for old, new in pairs]
    return np.asarray(_weights(harmonic_rows) * distances[:, None])


def _kind_scores(kinds: list[Context], counts: Counts, weigh_by_size: bool) -> Array:
    """Returns how far each kind's rate is from the mean rate of all the contexts, under each weighting."""
    weights = _weights([kind.rows if weigh_by_size else 1 for kind in kinds])
    if not kinds:
        return weights
    rates = np.array([kind.rate for kind in kinds])
    mean = (counts * rates) @ weights / (counts @ weights)
    return np.asarray(weights * (rates[:, None] - mean))


def _are_alike_in_size(old: Counter[Context], new: Counter[Context]) -> bool:
    """Tells whether a shuffle could have dealt these sizes. If not, weights would favour one side."""
    before = np.sqrt([kind.rows for kind in old.elements()])
    after = np.sqrt([kind.rows for kind in new.elements()])
    error = np.concatenate([before, after]).std() * math.sqrt(1 / len(before) + 1 / len(after))
    return bool(abs(after.mean() - before.mean()) <= _UNLIKE_SIZES * error)
