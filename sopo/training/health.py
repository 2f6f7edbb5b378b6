"""Says why a run is not learning, from the last few lines of its metrics.jsonl."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from sopo.core.files import JsonObject

_STEPS = 5
_LEAST_GROUPS = 8  # A warning needs this many groups of the kind that it is about.
_NEARLY_ALL = 0.95


class Health:
    def __init__(self, earlier: Iterable[JsonObject] = ()) -> None:
        self._recent = deque(earlier, maxlen=_STEPS)
        self._warned: set[str] = set()

    def new_warnings(self, metrics: JsonObject) -> list[str]:
        """Adds a step, and returns its warnings. A fault is told once, and again if it clears and returns."""
        self._recent.append(metrics)
        faults = _faults(self._recent, _LEAST_GROUPS)
        new = [text for kind, text in faults.items() if kind not in self._warned]
        self._warned = set(faults)
        return new

    def cause(self) -> str:
        """Returns the likeliest reason why the recent steps had nothing to learn from."""
        faults = list(_faults(self._recent, least_groups=1).values())
        if faults:
            return faults[0]
        return (
            "The groups that did not tie gave no gradient. If `masked` in metrics.jsonl is near 1, "
            "lower loss.min_sequence_ratio and raise loss.max_sequence_ratio"
        )


def _faults(steps: Sequence[JsonObject], least_groups: int) -> dict[str, str]:
    """Returns a message for each fault that these steps show, with the most specific first."""
    groups = sum(step["groups"] for step in steps)
    if groups < least_groups:
        return {}
    endings: Counter[str] = Counter()
    for step in steps:
        endings.update(step["endings"])
    faults = {}

    unparsable = endings["unparsable"] / endings.total()
    if unparsable >= 0.5:
        faults["unparsable"] = (
            f"{unparsable:.0%} of the episodes end in an answer that cannot be parsed. "
            "Raise rollout.max_turn_tokens if they are cut off, or else sft.steps"
        )

    hints = sum(step.get("hints", 0) for step in steps)
    withheld, failed = endings["hint_withheld"], endings["teacher_failed"]
    if withheld + failed >= max(least_groups, _NEARLY_ALL * (hints + withheld + failed)):
        faults["hints"] = _lost_hints(withheld, failed)

    empty = _empty_share(steps, "faithful", least_groups)
    if empty is not None and 1 - empty >= _NEARLY_ALL:
        faults["everything"] = (
            f"The student flags everything: {1 - empty:.0%} of its first answers on faithful rows "
            "name a span. Raise sft.steps, with sft.clean_share 1, to teach it the empty answer"
        )

    empty = _empty_share(steps, "hallucinated", least_groups)
    if empty is not None and empty >= _NEARLY_ALL:
        faults["nothing"] = (
            f"The student flags nothing: {empty:.0%} of its first answers on hallucinated rows "
            "are empty. Lower sft.clean_share, or try reward.function additive, which does not pay silence"
        )

    tied = 1 - sum(step["kept_groups"] for step in steps) / groups
    if tied >= _NEARLY_ALL:
        seldom_needs_hints = sum(step["turns"] for step in steps) * _NEARLY_ALL <= len(steps)
        if seldom_needs_hints and endings["solved"] >= _NEARLY_ALL * endings.total():
            faults["ties"] = (
                f"The rewards tie in {tied:.0%} of the groups, whose first answers are already right. "
                "Give data.source harder rows, or lower train.steps"
            )
        elif "hints" not in faults:
            faults["ties"] = (
                f"The rewards tie in {tied:.0%} of the groups. "
                "Raise rollout.temperature, or let a teacher break the ties, with reward.rescue 0.1"
            )
    return faults


def _lost_hints(withheld: int, failed: int) -> str:
    if withheld >= failed:
        return (
            f"Hardly any hint reaches the student: {withheld:,} were withheld because they repeat a gold "
            "span. Change teacher.style so that they do not, or set teacher.leak_guard to count"
        )
    return (
        f"Hardly any hint reaches the student: the teacher failed {failed:,} times. The `feedback` of each "
        "turn in rollouts/ gives the error. Raise teacher.max_tokens if the replies are cut off"
    )


def _empty_share(steps: Sequence[JsonObject], kind: str, least_groups: int) -> float | None:
    """Returns the share of empty first answers on one kind of row, or None if there are too few groups."""
    groups, empty_groups = 0, 0.0
    for step in steps:
        share = step.get(f"empty_on_{kind}")
        if share is not None:
            size = step["faithful_groups"] if kind == "faithful" else step["groups"] - step["faithful_groups"]
            groups += size
            empty_groups += share * size
    return empty_groups / groups if groups >= least_groups else None
