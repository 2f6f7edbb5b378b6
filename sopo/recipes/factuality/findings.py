"""Which gains survive every judge, and what else would explain them."""

from collections.abc import Mapping

from sopo.core.files import JsonObject
from sopo.recipes.factuality.scores import SCORES

LEVEL = 0.05
CAUTIONS = {
    "says_less": "it makes fewer claims, and its F1@K shows no gain",
    "pads": "more of its claims are irrelevant, and its relevant F1@K shows no gain",
    "declines": "it declines more often, and its overall accuracy shows no gain",
}


def find_gains(judges: Mapping[str, JsonObject]) -> list[JsonObject]:
    """Lists each generator's gains over the base, and whether every judge sees them.

    A judge that scored under half as many prompts as another has no say against a gain.
    """
    gains, most = [], max(result["scored"] for result in judges.values())
    able = {judge for judge, result in judges.items() if 2 * result["scored"] >= most}
    for name in list(next(iter(judges.values()))["systems"])[1:]:
        views = {judge: result["systems"][name] for judge, result in judges.items()}
        for score in SCORES:
            if seen_by := [judge for judge, system in views.items() if _direction(system, score) > 0]:
                cautions = sorted({kind for judge in seen_by for kind in _cautions(views[judge], score)})
                survives = able <= set(seen_by) if len(able.union(seen_by)) > 1 else None
                found = {"seen_by": seen_by, "survives": survives, "cautions": cautions}
                gains.append({"system": name, "score": score, **found})
    return gains


def find_losses(judges: Mapping[str, JsonObject]) -> list[JsonObject]:
    return [
        {"system": name, "judge": judge, "scores": scores}
        for judge, result in judges.items()
        for name, system in result["systems"].items()
        if (scores := [score for score in SCORES if _direction(system, score) < 0])
    ]


def describe(gain: JsonObject) -> str:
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
        "declines": score == "attempted_accuracy" and rises("refusals") and not rises("accuracy"),
    }
    return [kind for kind, holds in found.items() if holds]
