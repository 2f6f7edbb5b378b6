"""A task as a prompt and a score, which is all that most tasks are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from sopo.config import Config
from sopo.core.chat import Message, user
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.rl.credit import with_credit
from sopo.rl.task import Outcome
from sopo.rl.trajectory import Ending, Feedback, Group, Turn


@dataclass(frozen=True)
class Score:
    """An answer's reward, with figures to log. With `feedback`, the model answers again if a turn is left."""

    value: float | None  # None if it could not be scored: its episode is then left out of the group
    details: Mapping[str, float] = field(default_factory=dict)
    feedback: str | None = None


class ScoredTask(Protocol):
    def prompt(self, example: Example) -> str: ...

    async def score(self, example: Example, answer: str) -> Score: ...


class ScoredEpisodes:
    """A `ScoredTask` as the loop's `Task`."""

    running_f1 = 0.0  # unused, since the task scores its own answers

    def __init__(self, task: ScoredTask, config: Config) -> None:
        self.task, self.config, self.max_turns = task, config, config.rollout.max_turns

    def open(self, example: Example) -> list[Message]:
        return [user(self.task.prompt(example))]

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        score = await self.task.score(example, turns[-1].text)
        if score.value is None:
            return Outcome(0.0, Ending.SCORED, "the task gave no score")
        value, details = float(score.value), {name: float(figure) for name, figure in score.details.items()}
        if not all(map(math.isfinite, [value, *details.values()])):
            raise SopoError(f"id {example.id}: the task gave {score}, which is not finite")
        if score.feedback is None:
            return Outcome(value, Ending.SCORED, details=details)
        if len(turns) >= self.max_turns:
            return Outcome(value, Ending.TURN_LIMIT, details=details)
        return Outcome(value, None, feedback=Feedback(score.feedback), details=details)

    def grade(self, group: Group) -> Group:
        """A group in which nothing was scored stays as it is, and teaches nothing."""
        played = group.trajectories
        if scored := [each for each in played if not any(turn.error for turn in each.turns)]:
            group = with_credit(replace(group, trajectories=scored), self.config.reward_rules)
        for turn in group.trajectories[0].turns[:1]:  # once a group, so that its mean is the step's share
            turn.details = turn.details | {"unscored": 1 - len(scored) / len(played)}
        return group
