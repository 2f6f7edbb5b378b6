"""Picks the best verifier for each answer form on half of the labelled groups, and scores it on the rest."""

from collections.abc import Sequence

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.core.proportions import mcnemar, wilson
from sopo.core.seeds import derive_seed
from sopo.experiments.audit.verdicts import Rollout, Verdicts

LEAST_LABELS = 5  # a form with fewer takes the verifier that is best overall


def route(verdicts: Verdicts) -> JsonObject:
    names, references = verdicts.verifiers, verdicts.references
    labelled = [rollout for rollout in verdicts.rollouts if rollout.id in references]
    # The rollouts are halved by group, since a group's errors go together.
    fitting = set(sorted({rollout.group for rollout in labelled}, key=derive_seed)[::2])
    fit = [rollout for rollout in labelled if rollout.group in fitting]
    held_out = [rollout for rollout in labelled if rollout.group not in fitting]
    if not held_out:
        raise InputError("the reference labels must cover two groups or more, so that some can be held out")

    def is_right(rollout: Rollout, verifier: int) -> bool:
        return rollout.verdicts[verifier] == references[rollout.id]

    def best(rollouts: Sequence[Rollout], favourite: int) -> int:
        """Returns the verifier that is right most often. `favourite` wins a tie."""
        right = [sum(is_right(rollout, verifier) for rollout in rollouts) for verifier in range(len(names))]
        return favourite if right[favourite] == max(right) else right.index(max(right))

    def accuracy(results: Sequence[bool]) -> JsonObject:
        return {"accuracy": sum(results) / len(results), "interval": wilson(sum(results), len(results))}

    overall = best(fit, 0)
    forms = {form: [r for r in fit if r.form == form] for form in sorted({r.form for r in labelled})}
    choice = {
        form: best(rows, overall) if len(rows) >= LEAST_LABELS else overall for form, rows in forms.items()
    }
    routed = [is_right(rollout, choice[rollout.form]) for rollout in held_out]
    singles = [[is_right(rollout, verifier) for rollout in held_out] for verifier in range(len(names))]
    pairs = list(zip(routed, singles[overall], strict=True))
    return {
        "fit_rows": len(fit),
        "held_out_rows": len(held_out),
        "choice": {form: names[verifier] for form, verifier in choice.items()},
        "best_single": names[overall],
        **accuracy(routed),
        "p": mcnemar(pairs.count((True, False)), pairs.count((False, True))),
        "verifiers": dict(zip(names, map(accuracy, singles), strict=True)),
    }
