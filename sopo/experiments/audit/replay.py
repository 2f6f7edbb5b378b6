"""A run's saved rollouts, scored again under each verifier."""

from dataclasses import dataclass, replace
from functools import cache, partial
from heapq import nsmallest

from sopo.config import RewardConfig
from sopo.core.answer import format_answer, parse_answer
from sopo.core.console import progress
from sopo.core.files import JsonObject
from sopo.core.seeds import derive_seed
from sopo.experiments.audit.drift import group_counts, judge_drift
from sopo.experiments.audit.verdicts import Rollout, Verdicts
from sopo.experiments.audit.verifiers import VERIFIERS, answer_form, scores
from sopo.rl.reward import with_advantages
from sopo.rl.trajectory import Group, Trajectory
from sopo.training.run.folder import RunFolder

MOST_DISPUTED = 500


@dataclass(frozen=True)
class Replay:
    verdicts: Verdicts
    drift: JsonObject
    disputed: list[list[str]]  # a sample for people to label: id, response, gold, answer


def replay(run: RunFolder, prefix: str = "") -> Replay:
    """Scores a run's rollouts under each verifier, a step at a time. Their ids begin with `prefix`."""
    config, steps = run.read_config(), run.rollout_steps()
    verdicts = Verdicts(VERIFIERS)
    counts = []
    disputed: list[list[str]] = []
    with progress(f"auditing {run.path}", len(steps)) as advance:
        for step in steps:
            groups = run.read_rollouts(step)
            counts.append(list(map(group_counts, groups)))
            for number, group in enumerate(groups, 1):
                rollouts = _rescore(
                    group, f"{prefix}step{step}-group{number}", config.reward, config.rollout.success_f1
                )
                verdicts.rollouts += rollouts
                texts = [group.example.response, format_answer(group.example.quotes)]
                disputed += [
                    [rollout.id, *texts, format_answer(parse_answer(played.turns[0].text).quotes or ())]
                    for rollout, played in zip(rollouts, group.trajectories, strict=True)
                    if rollout.is_disputed
                ]
            disputed = sample_disputed(disputed)
            advance()
    return Replay(verdicts, judge_drift(counts) | {"run": str(run.path), "last_step": steps[-1]}, disputed)


def sample_disputed(rows: list[list[str]]) -> list[list[str]]:
    """Returns at most `MOST_DISPUTED` rows. Their ids decide which, whatever their order."""
    return nsmallest(MOST_DISPUTED, rows, key=lambda row: derive_seed(row[0]))


def _rescore(group: Group, name: str, reward: RewardConfig, success_f1: float) -> list[Rollout]:
    """Returns each episode's verdict and advantage under each verifier.

    A verdict is on the first turn, since only those are independent samples. An advantage uses every turn.
    """
    score = cache(partial(scores, group.example))
    quotes = cache(lambda text: parse_answer(text).quotes)

    def rescored(played: Trajectory, verifier: int) -> Trajectory:
        turns = [replace(t, score=score(quotes(t.text))[verifier], reward=None) for t in played.turns]
        return replace(played, turns=turns)

    advantages = []
    for verifier in range(len(VERIFIERS)):
        episodes = [rescored(played, verifier) for played in group.trajectories]
        advantages.append([played.advantage for played in with_advantages(episodes, reward)])
    rollouts = []
    for index, played in enumerate(group.trajectories):
        first_quotes = quotes(played.turns[0].text)
        rollouts.append(
            Rollout(
                id=f"{name}-{index + 1}",
                group=name,
                form=answer_form(group.example, first_quotes),
                verdicts=tuple(value >= success_f1 for value in score(first_quotes)),
                advantages=tuple(values[index] for values in advantages),
            )
        )
    return rollouts
