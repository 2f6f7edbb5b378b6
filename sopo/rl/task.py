"""What the loop asks of a task, and span detection as one: SOPO, GRPO and CAPO are its settings."""

from dataclasses import dataclass, field
from typing import Protocol

from sopo.config import Config
from sopo.core.answer import parse_answer
from sopo.core.chat import Message, user
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random, derive_seed
from sopo.rl.reward import assign_advantages, turn_score
from sopo.rl.trajectory import Ending, Feedback, Group


@dataclass(frozen=True)
class Outcome:
    """A turn's result. Without an `ending`, the text of `feedback` is the next user message."""

    score: float
    ending: Ending | None
    error: str | None = None
    feedback: Feedback | None = None
    details: dict[str, float] = field(default_factory=dict)


class Task(Protocol):
    max_turns: int

    def open(self, example: Example) -> list[Message]: ...

    async def respond(self, example: Example, attempts: list[str], seed: int) -> Outcome:
        """Answers the last of `attempts`. `seed` is the same for every turn of a trajectory."""

    async def finish(self, group: Group) -> None:
        """Sets the rewards and advantages of a finished group."""


class Teacher(Protocol):
    async def feedback(self, example: Example, attempt: str, seed: int) -> Feedback: ...


class DetectionTask:
    def __init__(self, config: Config, prompt: Prompt, teacher: Teacher | None) -> None:
        self.config, self.prompt, self.teacher = config, prompt, teacher
        self.max_turns = config.rollout.max_turns if teacher else 1

    def open(self, example: Example) -> list[Message]:
        return [user(self.prompt.fill(example))]

    async def respond(self, example: Example, attempts: list[str], seed: int) -> Outcome:
        rules = self.config.rollout
        answer = parse_answer(attempts[-1])
        if answer.quotes is None:
            return Outcome(0.0, Ending.UNPARSABLE, answer.error)
        score = turn_score(example, answer.quotes)
        if score >= rules.success_f1:
            return Outcome(score, Ending.SOLVED)
        if self.teacher is None or derive_random(seed, "guided").random() >= rules.feedback_probability:
            return Outcome(score, Ending.NO_TEACHER)
        if len(attempts) >= self.max_turns:
            return Outcome(score, Ending.TURN_LIMIT)
        feedback = await self.teacher.feedback(
            example, attempts[-1], derive_seed(seed, "hint", len(attempts))
        )
        if feedback.text is not None:
            return Outcome(score, None, feedback=feedback)
        return Outcome(
            score, Ending.TEACHER_FAILED if feedback.error else Ending.HINT_WITHHELD, feedback=feedback
        )

    async def finish(self, group: Group) -> None:
        damped = self.config.train.method == "capo" and not group.example.spans
        reward = self.config.reward
        assign_advantages(group.trajectories, reward, reward.clean_weight if damped else 1.0)
