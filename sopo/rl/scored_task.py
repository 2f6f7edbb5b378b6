"""Lets the trainer run any task that can be stated as a prompt and a score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from sopo.config import RewardConfig
from sopo.core.chat import Message, user
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.rl.reward import with_credit
from sopo.rl.rollout import Outcome
from sopo.rl.trajectory import Ending, Feedback, Group, Turn


@dataclass(frozen=True)
class Score:
    """An answer's reward, with figures to log. With `feedback`, the model answers again if a turn is left."""

    value: float | None  # None means that it could not be scored. Its episode is then left out of the group.
    details: Mapping[str, float] = field(default_factory=dict)
    feedback: str | None = None


class ScoredTask(Protocol):
    def prompt(self, example: Example) -> str: ...

    async def score(self, example: Example, answer: str) -> Score: ...


@dataclass(frozen=True)
class ScoredEpisodes:
    """Adapts a `ScoredTask` to the `Task` that a Rollout plays."""

    task: ScoredTask
    max_turns: int
    reward: RewardConfig
    must_finish: bool = False  # Whether an answer that is cut off earns 0, whatever its score.

    def open(self, example: Example) -> list[Message]:
        return [user(self.task.prompt(example))]

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        score = await self.task.score(example, turns[-1].text)
        if score.value is None:
            return Outcome(0.0, Ending.SCORED, "the task gave no score")
        value = 0.0 if self.must_finish and turns[-1].cut else float(score.value)
        details = {name: float(figure) for name, figure in score.details.items()}
        if not all(math.isfinite(number) for number in [value, *details.values()]):
            raise SopoError(f"id {example.id}: the task gave {score}, which is not finite")
        if score.feedback is None:
            return Outcome(value, Ending.SCORED, details=details)
        if len(turns) >= self.max_turns:
            return Outcome(value, Ending.TURN_LIMIT, details=details)
        return Outcome(value, None, feedback=Feedback(score.feedback), details=details)

    def grade(self, group: Group, running_f1: float) -> Group:
        """Gives advantages to the episodes that have a score. A group with none of those teaches nothing."""
        played = group.trajectories
        scored = [episode for episode in played if not any(turn.error for turn in episode.turns)]
        if scored:
            group = with_credit(replace(group, trajectories=scored), self.reward)
        # Only one turn of a group carries this figure, so that its mean is the share of the whole step.
        for turn in group.trajectories[0].turns[:1]:
            turn.details = turn.details | {"unscored": 1 - len(scored) / len(played)}
        return group
