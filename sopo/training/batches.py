"""Deals a step's prompts out to the ranks, and gathers their groups.

A run draws its prompts from one endless sequence, and a prompt's position in it decides its seed.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from sopo.config import TrainConfig
from sopo.core.concurrency import gather, result_of, run_async, start_on
from sopo.core.example import Example
from sopo.engines.ranks import Ranks
from sopo.rl.rollout import Rollout
from sopo.rl.trajectory import Group
from sopo.training.run.checkpoints import Progress
from sopo.training.schedule import draw


@dataclass
class Batches:
    rollout: Rollout
    examples: Sequence[Example]
    train: TrainConfig
    max_lag: int
    seed: int
    ranks: Ranks
    _ahead: dict[int, Future[list[Group]]] = field(default_factory=dict)  # The key is the first position.

    def play(self, first: int, count: int) -> list[Group]:
        """Plays this rank's share of `count` prompts from position `first`, and waits for the other ranks."""
        ours: list[Group] = []
        self.ranks.each(lambda: ours.extend(self._await_share(first, count)))
        return ours

    def gather(self, share: Callable[[], list[Group]]) -> list[Group]:
        """Calls `share` on every rank, and returns all their groups in the order of their prompts."""
        shares = self.ranks.each(share)
        total, ranks = sum(len(groups) for groups in shares), self.ranks.count
        return [shares[index % ranks][index // ranks] for index in range(total)]

    def start_ahead(self, state: Progress) -> None:
        """With `sampler.max_lag`, starts the batches of this step and the next ones on another thread."""
        if not self.max_lag:
            return
        size = self.train.prompts_per_step
        for steps_ahead in range(min(self.max_lag + 1, self.train.steps - state.step)):
            first = state.position + steps_ahead * size
            if first not in self._ahead:
                self._ahead[first] = start_on("rollouts", self._play_share(first, size))

    def close(self) -> None:
        """Cancels the batches that were started ahead. A resumed run draws the same prompts again."""
        for batch in self._ahead.values():
            batch.cancel()
        self._ahead.clear()

    def _await_share(self, first: int, count: int) -> list[Group]:
        if first in self._ahead:
            return run_async(result_of(self._ahead.pop(first)))
        return run_async(self._play_share(first, count))

    async def _play_share(self, first: int, count: int) -> list[Group]:
        positions = range(first + self.ranks.rank, first + count, self.ranks.count)
        drawn = [draw(self.examples, self.seed, position) for position in positions]
        return await gather(self.rollout.group(example, seed) for example, seed in drawn)
