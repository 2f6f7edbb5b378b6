"""A step's figures, from its groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sopo.rl.trajectory import Ending, Group


def rollout_stats(groups: Sequence[Group]) -> dict[str, Any]:
    trajectories = [trajectory for group in groups for trajectory in group.trajectories]
    turns = [turn for trajectory in trajectories for turn in trajectory.turns]
    feedback = [turn.feedback for turn in turns if turn.feedback]
    hinted = [turn.score for trajectory in trajectories for turn in trajectory.turns[1:]]
    calls, failures = sum(item.calls for item in feedback), sum(item.error is not None for item in feedback)
    leaks = sum(item.leaks for item in feedback)
    hard = [
        g for g in groups if not any(t.ending is Ending.SOLVED and len(t.turns) == 1 for t in g.trajectories)
    ]
    return {
        "reward": fmean(trajectory.reward for trajectory in trajectories),
        "first_turn_f1": fmean(trajectory.turns[0].score for trajectory in trajectories),
        "hinted_turn_f1": fmean(hinted) if hinted else None,
        "turns": len(turns) / len(trajectories),
        "groups": len(groups),
        "kept_groups": sum(group.kept for group in groups),
        "hard_groups": len(hard),
        "hard_groups_kept": sum(group.kept for group in hard),
        "tokens_per_turn": fmean(len(turn.ids) for turn in turns),
        "sampled_tokens": sum(len(turn.ids) for turn in turns),
        "trained_tokens": sum(t.trained_tokens for group in groups if group.kept for t in group.trajectories),
        "endings": dict(Counter(trajectory.ending.value for trajectory in trajectories)),
        "teacher_calls": calls,
        "teacher_failures": failures,
        "teacher_leaks": leaks,
        "leak_rate": leaks / (calls - failures) if calls > failures else 0.0,
        "teacher_prompt_tokens": sum(item.prompt_tokens for item in feedback),
        "teacher_tokens": sum(item.tokens for item in feedback),
    } | {f"task_{name}": value for name, value in mean_details([turn.details for turn in turns]).items()}


def mean_details(details: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each figure's mean over the answers that have it."""
    names = sorted({name for each in details for name in each})
    return {name: fmean(each[name] for each in details if name in each) for name in names}


def flops(
    student: float, generated: float, updated: int, teacher: float = 0.0, teacher_tokens: int = 0
) -> float:
    """2·N·D for a forward pass and 6·N·D for an update, with N parameters and D tokens."""
    return student * (2 * generated + 6 * updated) + 2 * teacher * teacher_tokens
