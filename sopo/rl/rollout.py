"""Plays episodes. Each trajectory is a coroutine, so waiting for the teacher never stalls sampling."""

from dataclasses import dataclass

from sopo.config import RolloutConfig
from sopo.core.example import Example
from sopo.core.seeds import derive_seed
from sopo.core.stopping import gather
from sopo.rl.render import Renderer
from sopo.rl.sampling import Request, Sampler
from sopo.rl.task import Task
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn


@dataclass(frozen=True)
class Rollout:
    task: Task
    renderer: Renderer
    sampler: Sampler
    config: RolloutConfig

    def prompt(self, example: Example) -> list[int]:
        return self.renderer.prompt(self.task.open(example))

    async def group(self, example: Example, seed: int) -> Group:
        group = Group(example, self.prompt(example))
        name = f"{example.id}/{seed}"
        try:
            group.trajectories = await gather(
                self._episode(group, name, derive_seed(seed, member))
                for member in range(self.config.group_size)
            )
        finally:
            self.sampler.release(name)
        await self.task.finish(group)
        return group

    async def _episode(self, group: Group, name: str, seed: int) -> Trajectory:
        turns: list[Turn] = []
        history = group.prompt_ids
        lead: list[int] = []
        while (room := self.config.max_episode_tokens - len(history)) > 0:
            request = Request(
                history,
                max_tokens=min(room, self.config.max_turn_tokens),
                seed=derive_seed(seed, len(turns)),
                group=name,
                temperature=self.config.temperature,
                stop_ids=self.renderer.stop_ids,
                may_continue=len(turns) + 1 < self.task.max_turns,
            )
            sample = await self.sampler.sample(request)
            text, cut = self.renderer.text(sample.ids), self.renderer.is_cut(sample.ids)
            outcome = await self.task.respond(group.example, [*(turn.text for turn in turns), text], seed)
            if turns and outcome.error and cut and room < self.config.max_turn_tokens:
                break  # the window cut this turn short; that must not cost the rewards already earned
            turn = Turn(lead, sample.ids, sample.logprobs, text, sample.policy_version, cut)
            turn.score, turn.error, turn.feedback = outcome.score, outcome.error, outcome.feedback
            turn.details = outcome.details
            turns.append(turn)
            if outcome.ending:
                return Trajectory(turns, outcome.ending)
            assert outcome.feedback and outcome.feedback.text is not None
            lead = self.renderer.follow_up(sample.ids, outcome.feedback.text)
            history = history + sample.ids + lead
        return Trajectory(turns, Ending.CONTEXT_FULL)
