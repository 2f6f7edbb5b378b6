"""Plays episodes. Each trajectory is a coroutine, so waiting for the teacher never stalls sampling."""

from dataclasses import dataclass, replace

from sopo.config import RolloutConfig
from sopo.core.concurrency import gather
from sopo.core.example import Example
from sopo.core.seeds import derive_seed
from sopo.rl.forms import FORMS, Form, GroupContext, Hint
from sopo.rl.render import Renderer
from sopo.rl.sampling import Sampler
from sopo.rl.task import Task
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn


@dataclass(frozen=True)
class Rollout:
    task: Task
    renderer: Renderer
    sampler: Sampler
    config: RolloutConfig
    answer: str = "quotes"

    def prompt(self, example: Example) -> list[int]:
        return self.renderer.prompt(self.task.open(example))

    async def group(self, example: Example, seed: int) -> Group:
        name = f"{example.id}/{seed}"
        form = FORMS[self.answer](GroupContext(self.renderer, self.sampler, self.config, example, name))
        group = Group(example, self.prompt(example), choices=form.choices)
        try:
            played = await gather(
                self._episode(group, form, derive_seed(seed, member))
                for member in range(self.config.group_size)
            )
        finally:
            self.sampler.release(name)
        return self.task.grade(replace(group, trajectories=played))

    async def _episode(self, group: Group, form: Form, seed: int) -> Trajectory:
        turns: list[Turn] = []
        history = group.prompt_ids
        hint: Hint | None = None
        while turn := await form.turn(
            history, hint, derive_seed(seed, len(turns)), len(turns) + 1 < self.task.max_turns
        ):
            outcome = await self.task.respond(group.example, [*turns, turn], seed)
            if turns and outcome.error and turn.cut and len(turn.ids) < self.config.max_turn_tokens:
                break  # the window cut this turn short; that must not cost the rewards already earned
            turn.score, turn.error, turn.feedback = outcome.score, outcome.error, outcome.feedback
            turn.counts, turn.details = outcome.counts, outcome.details
            turns.append(turn)
            if outcome.ending:
                return Trajectory(turns, outcome.ending)
            assert outcome.feedback and outcome.feedback.text is not None
            history = history + turn.shown_ids
            hint = Hint(outcome.feedback.text, turn)
        return Trajectory(turns, Ending.CONTEXT_FULL)
