"""The within-group correlation of yes-or-no errors."""

import numpy as np
from numpy.typing import NDArray

from sopo.core.files import JsonObject
from sopo.eval.bootstrap import DRAWS, Array, Estimate


def effective_size(icc: float, size: float) -> float:
    """Returns how many independent rollouts a group of `size` correlated ones is worth."""
    return size / (1 + (size - 1) * max(icc, 0))


def correlation(errors: NDArray[np.bool_], groups: NDArray[np.int64]) -> JsonObject:
    """Returns the errors' rate and their intraclass correlation, `icc`, with its interval.

    `icc` is None if there is only one group, if no group has two rollouts, or if the errors never vary.
    """
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    wrong = np.bincount(index, errors)
    result: JsonObject = {
        "rollouts": len(errors),
        "groups": len(sizes),
        "error_rate": float(errors.mean()),
        "groups_with_errors": int((wrong > 0).sum()),
        **dict.fromkeys(["icc", "interval", "group_size", "effective_group_size"]),
    }
    # Groups with the same size and error count are alike, so resampling them is one multinomial draw.
    kinds, counts = np.unique(np.stack([sizes, wrong], 1), axis=0, return_counts=True)
    n, e = kinds.T  # each kind's size, and its number of errors
    terms = np.stack([np.ones_like(n), n, n * n, e, e * e / n], 1)  # what it adds to each sum of `_from_sums`
    icc, size = map(float, _from_sums(counts @ terms))
    if np.isfinite(icc):
        weights = np.random.default_rng(0).multinomial(len(sizes), counts / len(sizes), DRAWS)
        draws = _from_sums(weights @ terms)[0]
        estimate = Estimate.of(icc, draws[np.isfinite(draws)])
        result |= {"icc": icc, "interval": [estimate.low, estimate.high], "group_size": size}
        result["effective_group_size"] = effective_size(icc, size)
    return result


def _from_sums(sums: Array) -> tuple[Array, Array]:
    """Returns the correlation by one-way analysis of variance, and the groups' adjusted mean size."""
    groups, total, squared_sizes, errors, weighted_squares = np.moveaxis(sums, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        between = (weighted_squares - errors**2 / total) / (groups - 1)
        within = (errors - weighted_squares) / (total - groups)
        size = (total - squared_sizes / total) / (groups - 1)
        return (between - within) / (between + (size - 1) * within), size
