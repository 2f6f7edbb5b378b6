"""Which gains survive every judge, and what else would explain them."""

from collections.abc import Mapping
from typing import TypedDict

from sopo.core.files import JsonObject
from sopo.recipes.factuality.scores import SCORES

LEVEL = 0.05
CAUTIONS = {
    "says_less": "it makes fewer claims, and its F1@K shows no gain",
    "pads": "more of its claims are irrelevant, and its relevant F1@K shows no gain",
    "copies": "more of its words are copied from the context",
    "says_nothing": "more of its supported claims take next to nothing new from the context",
    "declines": "it declines more often, and its overall accuracy shows no gain",
}


class Gain(TypedDict):
    system: str
    score: str
    seen_by: list[str]  # The judges under which the gain is beyond chance.
    survives: bool | None  # Whether every judge sees it, or None if there is no second judge to ask.
    cautions: list[str]  # These are keys of CAUTIONS.


class Loss(TypedDict):
    system: str
    judge: str
    scores: list[str]


def find_gains(judges: Mapping[str, JsonObject]) -> list[Gain]:
    """Lists each generator's gains over the base, and whether every judge sees them.

    A judge that scored under half as many prompts as another has no say against a gain.
    """
    most = max(result["scored"] for result in judges.values())
    able = {judge for judge, result in judges.items() if 2 * result["scored"] >= most}
    _base, *generators = next(iter(judges.values()))["systems"]
    gains = []
    for name in generators:
        views = {judge: result["systems"][name] for judge, result in judges.items()}
        for score in SCORES:
            seen_by = [judge for judge, system in views.items() if _direction(system, score) > 0]
            if not seen_by:
                continue
            has_second_judge = len(able.union(seen_by)) > 1
            survives = able <= set(seen_by) if has_second_judge else None
            cautions = sorted({kind for judge in seen_by for kind in _cautions(views[judge], score)})
            gains.append(
                Gain(system=name, score=score, seen_by=seen_by, survives=survives, cautions=cautions)
            )
    return gains


def find_losses(judges: Mapping[str, JsonObject]) -> list[Loss]:
    losses = []
    for judge, result in judges.items():
        for name, system in result["systems"].items():
            scores = [score for score in SCORES if _direction(system, score) < 0]
            if scores:
                losses.append(Loss(system=name, judge=judge, scores=scores))
    return losses


def describe(gain: Gain) -> str:
    verdict = {
        True: "holds under every judge",
        False: f"is seen only by {', '.join(gain['seen_by'])}",
        None: "is unconfirmed, since no second judge has scored enough prompts",
    }[gain["survives"]]
    cautions = "".join(f" But {CAUTIONS[kind]}." for kind in gain["cautions"])
    return f"{gain['system']}: its gain in {SCORES[gain['score']]} {verdict}.{cautions}"


def _direction(system: JsonObject, measure: str) -> int:
    """Returns 1 or -1 if a measure is above or below the base's beyond chance, and otherwise 0."""
    difference = system.get(measure, {}).get("difference")
    if not difference or difference["p_holm"] >= LEVEL:
        return 0
    return 1 if difference["value"] > 0 else -1


def _cautions(system: JsonObject, score: str) -> list[str]:
    def rises(measure: str) -> bool:
        return _direction(system, measure) > 0

    is_quieter = _direction(system, "claims") < 0 or rises("refusals")
    found = {
        "says_less": "precision" in score and is_quieter and not rises(score.replace("precision", "f1_at_k")),
        "pads": rises("irrelevant") and not rises("relevant_f1_at_k"),
        "copies": rises("copied"),
        "says_nothing": rises("empty"),
        "declines": score == "attempted_accuracy" and rises("refusals") and not rises("accuracy"),
    }
    return [kind for kind, holds in found.items() if holds]
