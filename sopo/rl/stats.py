"""A step's figures, from its groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sopo.core.spans import Counts
from sopo.rl.trajectory import Ending, Group

_FADE = 0.9


def rollout_stats(groups: Sequence[Group]) -> dict[str, Any]:
    trajectories = [trajectory for group in groups for trajectory in group.trajectories]
    turns = [turn for trajectory in trajectories for turn in trajectory.turns]
    feedback = [turn.feedback for turn in turns if turn.feedback]
    hinted = [turn.score for trajectory in trajectories for turn in trajectory.turns[1:]]
    calls, failures = sum(item.calls for item in feedback), sum(item.error is not None for item in feedback)
    leaks = sum(item.leaks for item in feedback)
    recovered = sum(each.ending is Ending.SOLVED and len(each.turns) > 1 for each in trajectories)
    hard = [
        g for g in groups if not any(t.ending is Ending.SOLVED and len(t.turns) == 1 for t in g.trajectories)
    ]
    scored = [
        t for t in trajectories if not (t.ending is Ending.SCORED and t.turns[-1].error)
    ] or trajectories
    return {
        "reward": fmean(trajectory.reward for trajectory in scored),
        "first_turn_f1": fmean(trajectory.turns[0].score for trajectory in scored),
        "hinted_turn_f1": fmean(hinted) if hinted else None,
        "hints": len(hinted),
        "recovered": recovered / len(hinted) if hinted else None,
        "empty_on_faithful": _empty_share([g for g in groups if not g.example.spans]),
        "empty_on_hallucinated": _empty_share([g for g in groups if g.example.spans]),
        "faithful_groups": sum(not group.example.spans for group in groups),
        "turns": len(turns) / len(trajectories),
        "groups": len(groups),
        "kept_groups": sum(group.kept for group in groups),
        "hard_groups": len(hard),
        "hard_groups_kept": sum(group.kept for group in hard),
        "tokens_per_turn": fmean(len(turn.ids) for turn in turns),
        "sampled_tokens": sum(len(turn.ids) for turn in turns),
        "trained_tokens": sum(t.trained_tokens for group in groups if group.kept for t in group.trajectories)
        + sum(len(turn.ids) for turn in turns if turn.rescue),
        "endings": dict(Counter(trajectory.ending.value for trajectory in trajectories)),
        "teacher_calls": calls,
        "teacher_failures": failures,
        "teacher_leaks": leaks,
        "leak_rate": leaks / (calls - failures) if calls > failures else 0.0,
        "teacher_prompt_tokens": sum(item.prompt_tokens for item in feedback),
        "teacher_tokens": sum(item.tokens for item in feedback),
    } | {f"task_{name}": value for name, value in mean_details([turn.details for turn in turns]).items()}


def _empty_share(groups: Sequence[Group]) -> float | None:
    """Of the first answers that parse."""
    first = [trajectory.turns[0] for group in groups for trajectory in group.trajectories]
    empty = [not turn.counts.predicted for turn in first if turn.counts and not turn.error]
    return fmean(empty) if empty else None


def ending_shares(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Every ending's share of a step's episodes; none if the metrics are not an RL step's."""
    counts = Counter[str](metrics.get("endings", {}))
    return {ending.value: counts[ending] / counts.total() for ending in Ending} if counts else {}


def running_sums(earlier: Sequence[float], groups: Sequence[Group]) -> list[float]:
    """The numerator and denominator of the first turns' micro F1, with earlier steps fading."""
    first = (trajectory.turns[0].counts for group in groups for trajectory in group.trajectories)
    counts = sum(filter(None, first), Counts())
    return [_FADE * earlier[0] + 2 * counts.hit, _FADE * earlier[1] + counts.predicted + counts.gold]


def mean_details(details: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each figure's mean over the answers that have it."""
    names = sorted({name for each in details for name in each})
    return {name: fmean(each[name] for each in details if name in each) for name in names}


def flops(
    student: float, generated: float, updated: int, teacher: float = 0.0, teacher_tokens: int = 0
) -> float:
    """2·N·D for a forward pass and 6·N·D for an update, with N parameters and D tokens."""
    return student * (2 * generated + 6 * updated) + 2 * teacher * teacher_tokens
