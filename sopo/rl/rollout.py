"""Plays episodes: the student answers, and after a wrong answer the teacher may give it a hint.

Each episode is a coroutine, so the sampler goes on with the others while one waits for the teacher.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from sopo.config import RewardConfig, RolloutConfig
from sopo.core.chat import Message, user
from sopo.core.concurrency import gather
from sopo.core.example import Example
from sopo.core.forms import QUOTES, Form
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random, derive_seed
from sopo.core.spans import Counts
from sopo.rl.render import Renderer
from sopo.rl.reward import count_turn, grade, is_solved
from sopo.rl.sampling import Sampler
from sopo.rl.trajectory import Ending, Feedback, Group, Trajectory, Turn
from sopo.rl.turns import GroupContext, Hint, TurnTaker, turn_taker


@dataclass(frozen=True)
class Outcome:
    """A task's response to a turn. Without an `ending`, the text of `feedback` is the next user message."""

    score: float
    ending: Ending | None
    error: str | None = None
    feedback: Feedback | None = None
    details: dict[str, float] = field(default_factory=dict)
    counts: Counts | None = None


class Task(Protocol):
    """The environment of an episode. It sees messages and answers, and leaves tokens to the Rollout."""

    @property
    def max_turns(self) -> int: ...

    def open(self, example: Example) -> list[Message]:
        """Returns the messages that an episode begins with."""

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        """Scores the last of `turns`, and gives feedback or an ending. An episode has one `seed`."""

    def grade(self, group: Group, running_f1: float) -> Group:
        """Returns a group that has been played, with its rewards and advantages."""


class Teacher(Protocol):
    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        """Returns a hint for a wrong `attempt`. `earlier` are the turns before it, with their hints."""


@dataclass(frozen=True)
class Rollout:
    """Plays a task's episodes with the student's sampler."""

    task: Task
    renderer: Renderer
    sampler: Sampler
    config: RolloutConfig
    form: Form = QUOTES

    def prompt(self, example: Example) -> list[int]:
        return self.renderer.prompt(self.task.open(example))

    async def group(self, example: Example, seed: int) -> Group:
        """Plays `rollout.group_size` episodes of one example. They have scores, but no advantages yet."""
        name = f"{example.id}/{seed}"
        student = turn_taker(self.form, GroupContext(self.renderer, self.sampler, self.config, example, name))
        prompt_ids = self.prompt(example)
        seeds = [derive_seed(seed, member) for member in range(self.config.group_size)]
        try:
            episodes = await gather(self._episode(example, prompt_ids, student, each) for each in seeds)
        finally:
            self.sampler.release(name)
        return Group(example, prompt_ids, episodes, student.choices)

    async def _episode(
        self, example: Example, prompt_ids: list[int], student: TurnTaker, seed: int
    ) -> Trajectory:
        turns: list[Turn] = []
        history = prompt_ids
        hint: Hint | None = None
        while True:
            may_continue = len(turns) + 1 < self.task.max_turns
            turn = await student.turn(history, hint, derive_seed(seed, len(turns)), may_continue)
            if turn is None:
                return Trajectory(turns, Ending.CONTEXT_FULL)

            outcome = await self.task.respond(example, [*turns, turn], seed)
            is_cut_by_window = turn.cut and len(turn.ids) < self.config.max_turn_tokens
            if turns and outcome.error and is_cut_by_window:
                # The turn is left out, or it would cost the episode the rewards that it has earned.
                return Trajectory(turns, Ending.CONTEXT_FULL)

            turn.score = outcome.score
            turn.error = outcome.error
            turn.feedback = outcome.feedback
            turn.counts = outcome.counts
            turn.details = outcome.details
            turns.append(turn)
            if outcome.ending:
                return Trajectory(turns, outcome.ending)

            assert outcome.feedback and outcome.feedback.text is not None
            history = history + turn.shown_ids
            hint = Hint(outcome.feedback.text, turn)


@dataclass(frozen=True)
class DetectionTask:
    """Span detection. With a teacher this is SOPO, and without one it is GRPO or CAPO."""

    prompt: Prompt
    teacher: Teacher | None
    rollout: RolloutConfig
    reward: RewardConfig  # This is `Config.reward_rules`, which takes the method into account.

    @property
    def max_turns(self) -> int:
        return self.rollout.max_turns if self.teacher else 1

    def open(self, example: Example) -> list[Message]:
        return [user(self.prompt.fill(example))]

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        counts, error = count_turn(example, turns[-1])
        if error:
            return Outcome(0.0, Ending.UNPARSABLE, error, counts=counts)
        scored = Outcome(counts.f1, None, counts=counts)
        if is_solved(example, turns[-1], counts.f1, self.rollout.success_f1):
            return replace(scored, ending=Ending.SOLVED)

        # The draw depends only on the episode's seed, so an episode is guided in all its turns or in none.
        is_guided = derive_random(seed, "guided").random() < self.rollout.feedback_probability
        if self.teacher is None or not is_guided:
            return replace(scored, ending=Ending.NO_TEACHER)
        if len(turns) >= self.max_turns:
            return replace(scored, ending=Ending.TURN_LIMIT)

        hint_seed = derive_seed(seed, "hint", len(turns))
        feedback = await self.teacher.feedback(example, turns[-1].text, hint_seed, turns[:-1])
        if feedback.text is None:
            ending = Ending.TEACHER_FAILED if feedback.error else Ending.HINT_WITHHELD
            return replace(scored, ending=ending, feedback=feedback)
        return replace(scored, feedback=feedback)

    def grade(self, group: Group, running_f1: float) -> Group:
        return grade(group, self.reward, running_f1)
