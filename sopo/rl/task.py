"""What the loop asks of a task, and span detection as one: SOPO, GRPO and CAPO are its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from sopo.config import Config
from sopo.core.answer import parse_answer
from sopo.core.chat import Message, user
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random, derive_seed
from sopo.core.spans import Counts, count_characters
from sopo.core.verdicts import flagged_spans, gold_verdicts, judged_spans
from sopo.rl.credit import with_credit, with_rewards
from sopo.rl.reward import quote_counts
from sopo.rl.trajectory import Ending, Feedback, Group, Turn


@dataclass(frozen=True)
class Outcome:
    """A turn's result. Without an `ending`, the text of `feedback` is the next user message."""

    score: float
    ending: Ending | None
    error: str | None = None
    feedback: Feedback | None = None
    details: dict[str, float] = field(default_factory=dict)
    counts: Counts | None = None


class Task(Protocol):
    max_turns: int
    running_f1: float  # the loop sets it before each step

    def open(self, example: Example) -> list[Message]: ...

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        """Answers the last of `turns`. `seed` is the same for every turn of a trajectory."""

    def grade(self, group: Group) -> Group:
        """The finished group, with its rewards and advantages."""


class Teacher(Protocol):
    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        """`earlier` are the turns before `attempt`, each with its feedback."""


class DetectionTask:
    def __init__(self, config: Config, prompt: Prompt, teacher: Teacher | None) -> None:
        self.config, self.prompt, self.teacher = config, prompt, teacher
        self.max_turns = config.rollout.max_turns if teacher else 1
        self.running_f1 = 0.0

    def open(self, example: Example) -> list[Message]:
        return [user(self.prompt.fill(example))]

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        counts, error = count_turn(example, turns[-1])
        if error:
            return Outcome(0.0, Ending.UNPARSABLE, error, counts=counts)
        return replace(await self._go_on(example, turns, counts.f1, seed), counts=counts)

    async def _go_on(self, example: Example, turns: Sequence[Turn], score: float, seed: int) -> Outcome:
        rules = self.config.rollout
        if is_solved(example, turns[-1], score, rules.success_f1):
            return Outcome(score, Ending.SOLVED)
        if self.teacher is None or derive_random(seed, "guided").random() >= rules.feedback_probability:
            return Outcome(score, Ending.NO_TEACHER)
        if len(turns) >= self.max_turns:
            return Outcome(score, Ending.TURN_LIMIT)
        feedback = await self.teacher.feedback(
            example, turns[-1].text, derive_seed(seed, "hint", len(turns)), turns[:-1]
        )
        if feedback.text is not None:
            return Outcome(score, None, feedback=feedback)
        return Outcome(
            score, Ending.TEACHER_FAILED if feedback.error else Ending.HINT_WITHHELD, feedback=feedback
        )

    def grade(self, group: Group) -> Group:
        damped = self.config.train.method == "capo" and not group.example.spans
        reward = self.config.reward_rules
        rewarded = with_rewards(group, reward, self.running_f1)
        return with_credit(rewarded, reward, reward.clean_weight if damped else 1.0)


def count_turn(example: Example, turn: Turn) -> tuple[Counts, str | None]:
    """The answer's characters against the gold ones, and why it does not parse if it does not."""
    if turn.spans is not None:
        return count_characters(turn.spans, example.spans), None
    answer = parse_answer(turn.text)
    return quote_counts(example, answer.quotes or ()), answer.error


def is_solved(example: Example, turn: Turn, score: float, success_f1: float) -> bool:
    """Right verdicts cannot be bettered, however little of their sentences the gold spans cover."""
    if score >= success_f1 or turn.spans is None:
        return score >= success_f1
    sentences = judged_spans(example.response)
    return turn.spans == flagged_spans(sentences, gold_verdicts(example, sentences))
