"""Draws each step's groups. With `sampler.max_lag`, later steps' are sampled meanwhile on another thread."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from sopo.config import Config
from sopo.core.concurrency import gather, result_of, run_async, start_on
from sopo.core.example import Example
from sopo.engines.ranks import Ranks
from sopo.rl.rollout import Rollout
from sopo.rl.trajectory import Group
from sopo.training.run.checkpoints import Progress
from sopo.training.schedule import draw


class Batches:
    def __init__(self, config: Config, examples: Sequence[Example], rollout: Rollout, ranks: Ranks) -> None:
        self.config, self.examples, self.rollout, self.ranks = config, examples, rollout, ranks
        self._ahead: dict[int, Future[list[Group]]] = {}

    def take(self, state: Progress) -> list[Group]:
        """A refill draws only as many prompts as are lacking, so no usable group is ever thrown away."""
        self._start_ahead(state)
        ranks, groups = self.ranks, list[Group]()
        for _ in range(1 + self.config.train.refill_rounds):
            lacking = self.config.train.prompts_per_step - sum(group.kept for group in groups)
            shares = ranks.each(partial(self._await_share, state.position + len(groups), lacking))
            groups += [shares[index % ranks.count][index // ranks.count] for index in range(lacking)]
        return groups

    def close(self) -> None:
        """Batches sampled ahead are in no checkpoint: a resumed run draws the same prompts again."""
        while self._ahead:
            self._ahead.popitem()[1].cancel()

    def _start_ahead(self, state: Progress) -> None:
        train, lag = self.config.train, self.config.sampler.max_lag
        for steps_ahead in range(min(lag + 1, train.steps - state.step) if lag else 0):
            start = state.position + steps_ahead * train.prompts_per_step
            if start not in self._ahead:
                self._ahead[start] = start_on("rollouts", self._play(start, train.prompts_per_step))

    def _await_share(self, start: int, size: int) -> list[Group]:
        return run_async(
            result_of(self._ahead.pop(start)) if start in self._ahead else self._play(start, size)
        )

    async def _play(self, start: int, size: int) -> list[Group]:
        positions = range(start + self.ranks.rank, start + size, self.ranks.count)
        return await gather(self.rollout.group(*draw(self.examples, self.config.seed, p)) for p in positions)
