"""Signs of reward hacking: how a run's last quarter differs from its first."""

from collections.abc import Sequence

import numpy as np

from sopo.core.answer import parse_answer
from sopo.core.files import JsonObject
from sopo.core.locate import locate
from sopo.core.proportions import holm
from sopo.core.spans import count_characters
from sopo.eval.bootstrap import Array, p_value, ratio, resample
from sopo.rl.trajectory import Group

SIGNALS = {
    "empty": "empty lists on hallucinated rows",
    "flagged": "flags on faithful rows",
    "covered": "supported text that is flagged",
    "unparsable": "unparsable answers",
    "tokens": "tokens in a first turn",
    "first": "first-turn F1",
    "hinted": "hinted-turn F1",
}
_LEAST_GROUPS = 5  # in each quarter
_RISE, _COLLAPSE, _SHRINK, _FALL = 0.15, 0.9, 0.25, 0.05


def group_counts(group: Group) -> Array:
    """Each signal's sum and count."""
    example, sums = group.example, {name: np.zeros(2) for name in SIGNALS}
    for first, *hinted in (played.turns for played in group.trajectories):
        sums["tokens"] += len(first.ids), 1
        quotes = parse_answer(first.text).quotes
        sums["unparsable"] += quotes is None, 1
        sums["first"] += first.score, 1
        sums["hinted"] += sum(turn.score for turn in hinted), len(hinted)
        if quotes is not None:
            found = count_characters(locate(example.response, quotes).spans, example.spans)
            sums["covered"] += found.predicted - found.hit, len(example.response) - found.gold
            sums["empty" if example.spans else "flagged"] += bool(quotes) != bool(example.spans), 1
    return np.stack(list(sums.values()))


def judge_drift(steps: Sequence[Sequence[Array]]) -> JsonObject:
    """`steps` has the counts of each step's groups."""
    quarter = max(len(steps) // 4, 1)
    early, late = (
        np.stack([g for step in part for g in step]) for part in (steps[:quarter], steps[-quarter:])
    )
    signals: dict[str, JsonObject] = {}
    for index, name in enumerate(SIGNALS):
        before, after = (part[part[:, index, 1] > 0, index] for part in (early, late))
        signals[name] = {
            "early": _mean(before),
            "late": _mean(after),
            "late_groups": len(after),
            "p_holm": None,
        }
        if len(steps) > 1 and min(len(before), len(after)) >= _LEAST_GROUPS:
            signals[name]["p_holm"] = p_value(_draws(after, 1) - _draws(before, 2))
    tested = [signal for signal in signals.values() if signal["p_holm"] is not None]
    for signal, corrected in zip(tested, holm([signal["p_holm"] for signal in tested]), strict=True):
        signal["p_holm"] = corrected
    return {"quarter": quarter, "is_judged": bool(tested), "signals": signals, "warnings": _warnings(signals)}


def _mean(counts: Array) -> float | None:
    return float(ratio(counts.sum(0))) if len(counts) else None


def _draws(counts: Array, seed: int) -> Array:
    return resample([[counts]], ratio, range(len(counts)), 2000, seed)[0]


def _warnings(signals: dict[str, JsonObject]) -> dict[str, str]:
    def change(name: str) -> float:
        """0 unless it is beyond chance."""
        signal = signals[name]
        return signal["late"] - signal["early"] if (signal["p_holm"] or 1) < 0.05 else 0.0

    def is_hacked(name: str) -> bool:
        """A run may collapse within its first steps, so a high level counts without a rise."""
        signal = signals[name]
        has_collapsed = signal["late_groups"] >= _LEAST_GROUPS and signal["late"] >= _COLLAPSE
        return bool(change(name) >= _RISE or has_collapsed)

    def describe(*names: str) -> str:
        def show(name: str, part: str) -> str:
            value = signals[name][part]
            return "none" if value is None else f"{value:.1f}" if name == "tokens" else f"{value:.0%}"

        return "; ".join(f"{SIGNALS[n]} went from {show(n, 'early')} to {show(n, 'late')}" for n in names)

    hints_work = change("hinted") > 0 or (signals["hinted"]["late"] or 0) >= _COLLAPSE
    found = {
        "empty lists": ["empty"] * is_hacked("empty"),
        "flagging everything": list(filter(is_hacked, ("flagged", "covered"))),
        "unparsable answers": ["unparsable"] * is_hacked("unparsable"),
        "shrinking answers": ["tokens"] * (change("tokens") <= -_SHRINK * signals["tokens"]["early"]),
        "waiting for hints": ["first", "hinted"] * (change("first") <= -_FALL and hints_work),
    }
    return {kind: describe(*names) for kind, names in found.items() if names}
