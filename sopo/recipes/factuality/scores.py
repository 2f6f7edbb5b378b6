"""Scores and habits of each generator under one judge, each against the base."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median_high

import numpy as np

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import holm, mcnemar
from sopo.eval.bootstrap import DRAWS, Array, Estimate, p_value, ratio, resample
from sopo.recipes.factuality.judging import Claim, Judged, Views
from sopo.recipes.factuality.substance import substance

SCORES = {
    "precision": "precision",
    "f1_at_k": "F1@K",
    "relevant_precision": "relevant precision",
    "relevant_f1_at_k": "relevant F1@K",
    "accuracy": "accuracy",
    "attempted_accuracy": "accuracy over attempts",
}
HABITS = {
    "words": "words",
    "claims": "claims",
    "irrelevant": "irrelevant claims",
    "refusals": "refusals",
    "copied": "copied from the context",
    "empty": "empty, of the supported claims",
}
_COPIED_WORDS = 4
_LEAST_PROMPTS = 10  # A bootstrap needs this many prompts with a value on each side.
_YES_OR_NO = ("accuracy", "refusals")


def default_k(views: Views) -> int:
    """Returns the base's median count of claims, over its answers that have any."""
    base = next(iter(next(iter(views.values())).values()))
    return median_high([len(judged.claims) for judged in base if judged.claims] or [1])


def f1_at_k(supported: float, claims: int, k: int) -> float:
    if not supported:
        return 0.0
    precision, recall = supported / claims, min(supported / k, 1)
    return 2 * precision * recall / (precision + recall)


def measures(judged: Judged, k: int, has_relevance: bool) -> dict[str, tuple[float, float]]:
    """Returns each measure of an answer as a sum and a count. An answer without claims has no precision."""
    words, claims = len(judged.answer.response.split()), judged.claims
    if judged.grade:
        is_right, is_attempt = judged.grade == "right", judged.grade != "not attempted"
        return {
            "accuracy": (is_right, 1),
            "attempted_accuracy": (is_right, is_attempt),
            "words": (words, 1),
            "refusals": (not is_attempt, 1),
        }
    relevant = [claim for claim in claims if claim.relevant]
    values = {"precision": _precision(claims), "f1_at_k": _f1_at_k(claims, k)}
    if has_relevance:
        values["relevant_precision"] = _precision(relevant)
        values["relevant_f1_at_k"] = _f1_at_k(relevant, k)
    values["words"] = (words, 1)
    values["claims"] = (len(claims), 1)
    if has_relevance:
        values["irrelevant"] = (len(claims) - len(relevant), len(claims))
    values["refusals"] = (not claims, 1)
    values["copied"] = _copied(judged.answer)
    values["empty"] = _empty(judged)
    return values


def _empty(judged: Judged) -> tuple[float, float]:
    """Returns how many supported claims are empty, and how many are supported."""
    supported = [claim.text for claim in judged.claims if claim.supported]
    return sum(share < 1 for share in substance(judged.answer, supported)), len(supported)


def _copied(answer: Example) -> tuple[float, float]:
    """Returns how many of an answer's runs of four words stand in its context, and how many it has."""
    in_context, runs = set(_runs(answer.context)), _runs(answer.response)
    return sum(run in in_context for run in runs), len(runs)


def _runs(text: str) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return [tuple(words[end - _COPIED_WORDS : end]) for end in range(_COPIED_WORDS, len(words) + 1)]


def _precision(claims: Sequence[Claim]) -> tuple[float, float]:
    if not claims:
        return 0.0, 0
    return sum(bool(claim.supported) for claim in claims) / len(claims), 1


def _f1_at_k(claims: Sequence[Claim], k: int) -> tuple[float, float]:
    return f1_at_k(sum(bool(claim.supported) for claim in claims), len(claims), k), 1


def score_view(view: Mapping[str, Sequence[Judged]], k: int, has_relevance: bool) -> JsonObject:
    """Scores every generator under one judge, on the prompts for which none of their calls failed."""
    prompts = [row for row in zip(*view.values(), strict=True) if not any(j.is_failed for j in row)]
    systems: dict[str, JsonObject] = {
        name: {"failed": sum(j.is_failed for j in each)} for name, each in view.items()
    }
    values = [[measures(judged, k, has_relevance) for judged in row] for row in prompts]
    names = list(values[0][0]) if values else []
    for name in names:
        tables = np.array([[each[name] for each in row] for row in values], float).swapaxes(0, 1)
        for system, result in zip(systems.values(), _compare(tables, name in _YES_OR_NO), strict=True):
            system[name] = result
    for family in (SCORES, HABITS):
        tests = [s[name]["difference"] for s in systems.values() for name in names if name in family]
        tests = [test for test in tests if test]
        for test, corrected in zip(tests, holm([test["p"] for test in tests]), strict=True):
            test["p_holm"] = corrected
    return {"scored": len(prompts), "measures": names, "systems": systems}


def _compare(tables: Array, is_yes_or_no: bool) -> list[JsonObject]:
    """Compares each generator with the first. `tables` has a sum and a count by generator and prompt."""
    values = ratio(tables.sum(1))
    draws = resample([[table] for table in tables], ratio, range(tables.shape[1]), DRAWS)
    results = []
    for index, (table, value, sample) in enumerate(zip(tables, values, draws, strict=True)):
        result: JsonObject = {"value": None, "difference": None}
        if np.isfinite(value):
            result |= asdict(Estimate.of(value, sample[np.isfinite(sample)]))
        if index and np.isfinite(value - values[0]):
            gaps, moves = sample - draws[0], table - tables[0]
            gaps = gaps[np.isfinite(gaps)]
            # On few prompts a bootstrap is too sure. No paired test can beat all of them going one way.
            p = max(p_value(gaps), mcnemar(int(moves.any(1).sum()), 0))
            if min(np.count_nonzero(side[:, 1]) for side in (table, tables[0])) < _LEAST_PROMPTS:
                p = 1.0
            if is_yes_or_no:
                p = mcnemar(int((moves[:, 0] > 0).sum()), int((moves[:, 0] < 0).sum()))
            result["difference"] = asdict(Estimate.of(value - values[0], gaps)) | {"p": p}
        results.append(result)
    return results
