"""An audit's figures, and their place in a run folder."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from sopo.core.console import say
from sopo.core.files import JsonObject, write_record
from sopo.experiments.audit.correlation import correlation
from sopo.experiments.audit.router import route
from sopo.experiments.audit.verdicts import Verdicts

FILE = "audit.json"
LEAST_GROUPS = 100  # for a form's correlation; the paper saw one move from 0 to 0.66 below that
_ROUNDING = 1e-6  # an advantage this small has no sign


def audit(verdicts: Verdicts, drifts: Sequence[JsonObject] = ()) -> JsonObject:
    """Measures how often the verifiers disagree, how that clusters in groups, and what it changes."""
    rollouts, names = verdicts.rollouts, verdicts.verifiers
    _, groups, sizes = np.unique([r.group for r in rollouts], return_inverse=True, return_counts=True)
    passed = np.array([rollout.verdicts for rollout in rollouts])  # [rollout, verifier]
    advantages = np.array([rollout.advantages for rollout in rollouts])  # [rollout, verifier]
    errors = np.array([rollout.is_disputed for rollout in rollouts])
    forms = np.array([rollout.form for rollout in rollouts])
    signs = np.sign(advantages) * (np.abs(advantages) > _ROUNDING)

    def flips(columns: list[int]) -> JsonObject:
        """Measures how often these verifiers give a rollout's advantage opposite signs."""
        flipped = (signs[:, columns] > 0).any(1) & (signs[:, columns] < 0).any(1)
        return {"flip_rate": float(flipped.mean()), "corruption": len(set(groups[flipped])) / len(sizes)}

    def by_form(form: str) -> JsonObject:
        result = correlation(errors[forms == form], groups[forms == form])
        result["usable_groups"] = int((np.bincount(groups[forms == form]) > 1).sum())
        if result["usable_groups"] < LEAST_GROUPS:
            result |= dict.fromkeys(["icc", "interval", "effective_group_size"])
        return result

    def ties(verifier: int) -> JsonObject:
        rate = float(passed[:, verifier].mean())
        successes = np.bincount(groups, passed[:, verifier])  # in each group
        return {
            "success_rate": rate,
            "tied": float(((successes == 0) | (successes == sizes)).mean()),
            "tied_if_independent": float((rate**sizes + (1 - rate) ** sizes).mean()),
        }

    def pair(a: int, b: int) -> JsonObject:
        disputes = correlation(passed[:, a] != passed[:, b], groups)
        return {"verifiers": [names[a], names[b]], **disputes, **flips([a, b])}

    return {
        **correlation(errors, groups),
        **flips(list(range(len(names)))),
        "pairs": [pair(a, b) for a, b in combinations(range(len(names)), 2)],
        "forms": {form: by_form(form) for form in sorted({r.form for r in rollouts} - {""})},
        "verifiers": {name: ties(verifier) for verifier, name in enumerate(names)},
        "router": route(verdicts) if verdicts.references else None,
        "drift": list(drifts),
    }


def save(result: JsonObject, run: Path) -> None:
    try:
        write_record(run / FILE, result)
    except OSError as error:
        say(f"{run / FILE}: {error.strerror}; the report will not show this audit")
