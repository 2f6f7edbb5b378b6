"""Says why a run is not learning, from the figures of its last few steps."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from sopo.core.files import JsonObject

_STEPS = 5
_LEAST_GROUPS = 8  # of the kind that a warning is about
_NEARLY_ALL = 0.95


class Health:
    def __init__(self, earlier: Iterable[JsonObject] = ()) -> None:
        self._recent, self._warned = deque(earlier, _STEPS), set[str]()

    def new_warnings(self, metrics: JsonObject) -> list[str]:
        """A fault is told once, and again if it clears and comes back."""
        self._recent.append(metrics)
        faults = _faults(self._recent, _LEAST_GROUPS)
        new = [text for kind, text in faults.items() if kind not in self._warned]
        self._warned = set(faults)
        return new

    def cause(self) -> str:
        """Of steps that had nothing to learn from."""
        return next(
            iter(_faults(self._recent, 1).values()),
            "The groups that did not tie gave no gradient. If `masked` in metrics.jsonl is near 1, "
            "lower loss.min_sequence_ratio and raise loss.max_sequence_ratio",
        )


def _faults(steps: Sequence[JsonObject], least: int) -> dict[str, str]:
    """The most specific comes first."""
    groups, endings = sum(step["groups"] for step in steps), Counter[str]()
    for step in steps:
        endings.update(step["endings"])
    if groups < least:
        return {}
    faults = {}
    if (unparsable := endings["unparsable"] / endings.total()) >= 0.5:
        faults["unparsable"] = (
            f"{unparsable:.0%} of the episodes end in an answer that cannot be parsed. "
            "Raise rollout.max_turn_tokens if they are cut off, or else sft.steps"
        )
    faithful, hallucinated = (_empty_share(steps, kind, least) for kind in ("faithful", "hallucinated"))
    if faithful is not None and 1 - faithful >= _NEARLY_ALL:
        faults["everything"] = (
            f"The student flags everything: {1 - faithful:.0%} of its first answers on faithful rows "
            "name a span. Raise sft.steps, with sft.clean_share 1, to teach it the empty answer"
        )
    if hallucinated is not None and hallucinated >= _NEARLY_ALL:
        faults["nothing"] = (
            f"The student flags nothing: {hallucinated:.0%} of its first answers on hallucinated rows "
            "are empty. Lower sft.clean_share, or try reward.function additive, which does not pay silence"
        )
    if (tied := 1 - sum(step["kept_groups"] for step in steps) / groups) >= _NEARLY_ALL:
        solved = (
            all(step["turns"] == 1 for step in steps) and endings["solved"] >= _NEARLY_ALL * endings.total()
        )
        faults["ties"] = f"The rewards tie in {tied:.0%} of the groups" + (
            ", whose first answers are already right. Give data.source harder rows, or lower train.steps"
            if solved
            else ". Raise rollout.temperature, or let a teacher break the ties, with reward.rescue 0.1"
        )
    return faults


def _empty_share(steps: Sequence[JsonObject], kind: str, least: int) -> float | None:
    shares = [
        (share, step["faithful_groups"] if kind == "faithful" else step["groups"] - step["faithful_groups"])
        for step in steps
        if (share := step.get(f"empty_on_{kind}")) is not None
    ]
    groups = sum(size for _, size in shares)
    return sum(share * size for share, size in shares) / groups if groups >= least else None
