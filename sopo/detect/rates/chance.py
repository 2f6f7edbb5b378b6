"""Whether chance explains the difference between two flag rates.

Rows that share a context tend to share a verdict, so whole contexts are shuffled between the two sides.
That test needs no model of how alike the rows are. It can mistake unequal numbers of rows for a change,
so a test of the rows must agree with it.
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
_BLOCK = 200  # draws at a time
_ENOUGH = 60  # shuffles as extreme as the data; by then p is known well enough
_UNLIKE_SIZES = 3  # standard errors between the two sides' sizes of context
_EXACT_VARIANCE = 30  # of a count; above it, the normal curve is as good as Fisher's test


class Context(NamedTuple):
    rows: int
    flags: int

    @property
    def rate(self) -> float:
        return self.flags / self.rows


@dataclass(frozen=True)
class Sides:
    """How many contexts there are of each kind: on one side alone, or as a pair of an old and a new one."""

    old: Counter[Context] = field(default_factory=Counter)
    new: Counter[Context] = field(default_factory=Counter)
    pairs: Counter[tuple[Context, Context]] = field(default_factory=Counter)


def p_of_change(sides: Sides, change: float, draws: int = DRAWS) -> float:
    """Two-sided. `change` is the new rate less the old, and only evidence in its direction counts."""
    direction = int(np.sign(change))
    by_rows = p_by_rows(sides, direction) if direction else 1.0
    return by_rows if by_rows == 1 else max(by_rows, _p_by_contexts(sides, direction, draws))


def p_by_rows(sides: Sides, direction: int) -> float:
    """Mantel and Haenszel's test. Each pair is a stratum, and the other contexts together are one more."""
    strata, unpaired = sides.pairs.copy(), (total(sides.old), total(sides.new))
    if all(side.rows for side in unpaired):
        strata[unpaired] += 1
    surplus = variance = 0.0
    for (old, new), count in strata.items():
        rows, flags = old.rows + new.rows, old.flags + new.flags
        surplus += count * (new.flags - new.rows * flags / rows)
        variance += count * old.rows * new.rows * flags * (rows - flags) / (rows**2 * (rows - 1))
    if direction * surplus <= 0.5:
        return 1.0
    if not sides.pairs and variance < _EXACT_VARIANCE:
        return fisher(*((side.flags, side.rows) for side in unpaired))
    return math.erfc((direction * surplus - 0.5) / math.sqrt(2 * variance))


def _p_by_contexts(sides: Sides, direction: int, draws: int) -> float:
    """A pair may swap sides, and the other contexts are dealt out anew. A tie with the data counts half.

    The statistic is the larger of two standardised sums, one for each of the weightings.
    """
    # In order, so that the draws do not depend on the order of a file's rows.
    pairs = sorted((old, new) for old, new in sides.pairs if old.rate != new.rate)
    kinds = sorted(sides.old + sides.new) if sides.old and sides.new else []
    pair_counts = np.array([sides.pairs[pair] for pair in pairs], dtype=np.int64)
    counts = np.array([sides.old[kind] + sides.new[kind] for kind in kinds], dtype=np.int64)
    by_size = bool(kinds) and _are_alike_in_size(sides.old, sides.new)
    shifts, scores = direction * _shifts(pairs), direction * _scores(kinds, counts, by_size)
    variance = pair_counts @ shifts**2
    if kinds:
        size = counts.sum()
        variance += counts @ scores**2 * sides.old.total() * sides.new.total() / (size * (size - 1))
    if not variance.all():
        return 1.0

    def statistic(kept: Counts, dealt: Counts) -> Array:
        """`kept` of each kind's pairs stay as they are, and `dealt` of its contexts go to the new side."""
        sums = (2 * kept - pair_counts) @ shifts + dealt @ scores
        return np.asarray((sums / np.sqrt(variance)).max(axis=-1))

    observed = statistic(pair_counts, np.array([sides.new[kind] for kind in kinds], dtype=np.int64))
    generator, extreme, drawn = np.random.default_rng(0), 0.0, 0
    while drawn < draws and extreme < _ENOUGH:
        kept = generator.binomial(pair_counts, 0.5, (_BLOCK, len(pairs)))
        dealt = generator.multivariate_hypergeometric(counts, sides.new.total() if kinds else 0, _BLOCK)
        shuffled = statistic(kept, dealt)
        extreme += float(np.where(np.isclose(shuffled, observed), 0.5, shuffled > observed).sum())
        drawn += _BLOCK
    return min(2 * (extreme + 1) / (drawn + 1), 1.0)


def _weights(rows: list[float]) -> Array:
    """Two weightings: every context alike, and by the root of its rows."""
    return np.column_stack([np.ones(len(rows)), np.sqrt(rows)])


def _shifts(pairs: list[tuple[Context, Context]]) -> Array:
    """How far each pair's new rate is from the mean of its two, by its weights."""
    halves = np.array([(new.rate - old.rate) / 2 for old, new in pairs])
    weights = _weights([2 / (1 / old.rows + 1 / new.rows) for old, new in pairs])
    return np.asarray(weights * halves[:, None])


def _are_alike_in_size(old: Counter[Context], new: Counter[Context]) -> bool:
    """Whether a shuffle could have dealt these sizes. If not, weights would give one side too much say."""
    before, after = (np.sqrt([kind.rows for kind in side.elements()]) for side in (old, new))
    error = np.concatenate([before, after]).std() * math.sqrt(1 / len(before) + 1 / len(after))
    return bool(abs(after.mean() - before.mean()) <= _UNLIKE_SIZES * error)


def _scores(kinds: list[Context], counts: Counts, by_size: bool) -> Array:
    """How far each kind's rate is from the mean of all the contexts, by its weights."""
    weights = _weights([kind.rows if by_size else 1 for kind in kinds])
    rates = np.array([kind.rate for kind in kinds])
    mean = (counts * rates) @ weights / (counts @ weights) if kinds else 0.0
    return np.asarray(weights * (rates[:, None] - mean))


def total(contexts: Counter[Context]) -> Context:
    rows = sum(kind.rows * count for kind, count in contexts.items())
    return Context(rows, sum(kind.flags * count for kind, count in contexts.items()))
