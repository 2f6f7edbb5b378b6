"""How well probabilities of being true pick out the false claims."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from sopo.core.files import JsonObject
from sopo.core.table import Table, percent
from sopo.eval.bootstrap import Array, Estimate
from sopo.eval.ranking import auroc_and_precision, calibration_error

_DRAWS = 1000
_RANKINGS = ("auroc", "prauc")


class ClaimsSummary(TypedDict):
    """The summary.json of `sopo btprop`."""

    claims: int
    no_evidence: int
    errors: int  # The claims that have no score because a call failed.
    incomplete: int  # The claims whose tree lacks a statement because a call failed.
    n: int  # The labelled claims on which the systems are measured.
    false: int
    blend_weight: float | None
    systems: list[JsonObject]


def measure(
    systems: Mapping[str, Sequence[float]], truths: Sequence[bool], sources: Sequence[str]
) -> list[JsonObject]:
    """Scores how well each system ranks false claims, with its paired difference from the first system."""
    false = ~np.array(truths)
    names, units = np.unique(sources, return_inverse=True)
    counts = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), _DRAWS)
    draws = [row for row in counts if row[units[false]].any() and row[units[~false]].any()]
    results: list[JsonObject] = []
    first = None
    for name, probabilities in systems.items():
        ranks = np.unique(probabilities, return_inverse=True)[1]
        values = np.array([_rankings(ranks, false, row[units]) for row in [np.ones(len(names)), *draws]])
        first = values if first is None else first
        accuracy = ((np.array(probabilities) < 0.5) == false).mean()
        result: JsonObject = {
            "system": name,
            "accuracy": float(accuracy),
            "best_accuracy": float(values[0, -1]),
            "calibration_error": calibration_error(np.array(probabilities), ~false),
        }
        for metric, column, gaps in zip(_RANKINGS, values.T, (values - first).T, strict=False):
            result[metric] = asdict(Estimate.of(column[0], column[1:]))
            result[f"{metric}_difference"] = asdict(Estimate.of(gaps[0], gaps[1:])) if results else None
        results.append(result)
    return results


def _rankings(ranks: NDArray[np.intp], false: NDArray[np.bool_], weights: Array) -> list[float]:
    """Returns AUROC, average precision and the best accuracy. scikit-learn would sort for every draw."""
    hits, misses = np.bincount(ranks, weights * false), np.bincount(ranks, weights * ~false)
    best = (misses.sum() + max(0, (hits - misses).cumsum().max())) / weights.sum()
    return [*auroc_and_precision(hits, misses), best]


def metrics_table(summary: ClaimsSummary) -> Table:
    def estimate(each: JsonObject | None, sign: str = "") -> str:
        return (
            f"{each['value']:{sign}.3f} [{each['low']:{sign}.3f}, {each['high']:{sign}.3f}]" if each else "-"
        )

    rows = [
        [
            system["system"],
            estimate(system["auroc"]),
            estimate(system["auroc_difference"], "+"),
            estimate(system["prauc"]),
            estimate(system["prauc_difference"], "+"),
            f"{system['calibration_error']:.3f}",
            *(percent(system[name]) for name in ("accuracy", "best_accuracy")),
            f"{system['variants']:.2f}" if "variants" in system else "-",
            percent(system.get("unrelated_share")),
        ]
        for system in summary["systems"]
    ]
    header = ["system", "AUROC", "difference", "PRAUC", "difference", "calibration error"]
    header += ["accuracy", "best accuracy", "variants a claim", "unrelated %"]
    note = (
        f"{summary['n']:,} claims, of which {summary['false']:,} are false and count as positive. "
        f"The 95% intervals come from {_DRAWS:,} paired draws of their sources."
    )
    if summary["blend_weight"] is not None:
        note += f" The blend gives the posterior a weight of {summary['blend_weight']:.2f}."
    return Table("metrics", "Belief trees", header, rows, note)
