"""Works out a step's figures from its groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from sopo.core.files import JsonObject
from sopo.core.spans import Counts
from sopo.rl.trajectory import Ending, Group, Trajectory

_FADE = 0.9  # Each step multiplies the weight of the earlier ones in the running F1 by this.


@dataclass(frozen=True, kw_only=True)
class RolloutStats:
    """The figures of a step's episodes, under the names that they have in metrics.jsonl."""

    reward: float
    first_turn_f1: float
    hinted_turn_f1: float | None
    hints: int  # Those that the student answered.
    recovered: float | None  # The share of those answers that solved their row.
    empty_on_faithful: float | None
    empty_on_hallucinated: float | None
    faithful_groups: int
    turns: float
    groups: int
    kept_groups: int
    hard_groups: int  # Those in which no first answer solved the row.
    hard_groups_kept: int
    tokens_per_turn: float
    sampled_tokens: int
    trained_tokens: int
    endings: dict[str, int]
    teacher_calls: int
    teacher_failures: int
    teacher_leaks: int
    leak_rate: float
    teacher_prompt_tokens: int
    teacher_tokens: int
    task_figures: dict[str, float]  # The means of a task's own figures.

    def to_row(self) -> JsonObject:
        row = asdict(self)
        del row["task_figures"]
        return row | {f"task_{name}": value for name, value in self.task_figures.items()}


def rollout_stats(groups: Sequence[Group]) -> RolloutStats:
    episodes = [episode for group in groups for episode in group.trajectories]
    scored = [episode for episode in episodes if not _is_unscored(episode)] or episodes
    turns = [turn for group in groups for turn in group.turns]
    hinted_scores = [turn.score for episode in episodes for turn in episode.turns[1:]]
    recoveries = sum(episode.ending is Ending.SOLVED and len(episode.turns) > 1 for episode in episodes)
    faithful = [group for group in groups if not group.example.spans]
    hard = [group for group in groups if _is_hard(group)]
    episode_tokens = sum(len(turn.ids) for group in groups if group.kept for turn in group.turns)
    rescued_tokens = sum(len(turn.ids) for turn in turns if turn.rescue)

    feedback = [turn.feedback for turn in turns if turn.feedback]
    calls = sum(each.calls for each in feedback)
    failures = sum(each.error is not None for each in feedback)
    leaks = sum(each.leaks for each in feedback)
    return RolloutStats(
        reward=fmean(episode.reward for episode in scored),
        first_turn_f1=fmean(episode.turns[0].score for episode in scored),
        hinted_turn_f1=fmean(hinted_scores) if hinted_scores else None,
        hints=len(hinted_scores),
        recovered=recoveries / len(hinted_scores) if hinted_scores else None,
        empty_on_faithful=_empty_share(faithful),
        empty_on_hallucinated=_empty_share([group for group in groups if group.example.spans]),
        faithful_groups=len(faithful),
        turns=len(turns) / len(episodes),
        groups=len(groups),
        kept_groups=sum(group.kept for group in groups),
        hard_groups=len(hard),
        hard_groups_kept=sum(group.kept for group in hard),
        tokens_per_turn=fmean(len(turn.ids) for turn in turns),
        sampled_tokens=sum(len(turn.ids) for turn in turns),
        trained_tokens=episode_tokens + rescued_tokens,
        endings=dict(Counter(episode.ending.value for episode in episodes)),
        teacher_calls=calls,
        teacher_failures=failures,
        teacher_leaks=leaks,
        leak_rate=leaks / (calls - failures) if calls > failures else 0.0,
        teacher_prompt_tokens=sum(each.prompt_tokens for each in feedback),
        teacher_tokens=sum(each.tokens for each in feedback),
        task_figures=mean_details([turn.details for turn in turns]),
    )


def _is_unscored(episode: Trajectory) -> bool:
    return episode.ending is Ending.SCORED and bool(episode.turns[-1].error)


def _is_hard(group: Group) -> bool:
    return not any(each.ending is Ending.SOLVED and len(each.turns) == 1 for each in group.trajectories)


def _empty_share(groups: Sequence[Group]) -> float | None:
    """Returns the share of the first answers that flag nothing, among those that parse."""
    first_turns = [episode.turns[0] for group in groups for episode in group.trajectories]
    is_empty = [not turn.counts.predicted for turn in first_turns if turn.counts and not turn.error]
    return fmean(is_empty) if is_empty else None


def ending_shares(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Returns each ending's share of the episodes in a line of metrics. Only an RL step's line has any."""
    counts = Counter[str](metrics.get("endings", {}))
    if not counts:
        return {}
    return {ending.value: counts[ending] / counts.total() for ending in Ending}


def running_sums(earlier: Sequence[float], groups: Sequence[Group]) -> list[float]:
    """Returns the numerator and denominator of the first turns' micro F1, in which earlier steps fade."""
    first_turns = [episode.turns[0] for group in groups for episode in group.trajectories]
    counts = sum((turn.counts for turn in first_turns if turn.counts), Counts())
    numerator, denominator = earlier
    return [_FADE * numerator + 2 * counts.hit, _FADE * denominator + counts.predicted + counts.gold]


def mean_details(details: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Returns each figure's mean over the answers that have it."""
    names = sorted({name for each in details for name in each})
    return {name: fmean(each[name] for each in details if name in each) for name in names}


def flops(
    student: float, generated: float, updated: int, teacher: float = 0.0, teacher_tokens: int = 0
) -> float:
    """Counts 2·N·D FLOPs for a forward pass and 6·N·D for an update, with N parameters and D tokens."""
    return student * (2 * generated + 6 * updated) + 2 * teacher * teacher_tokens
