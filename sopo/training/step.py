"""One RL step. `Stepper.step` is the whole method, and docs/method.md gives its formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sopo.config import LossConfig, TrainConfig
from sopo.engines.learning.learner import Learner
from sopo.engines.learning.policy import Policy, by_row
from sopo.rl.loss import RowLoss, row_loss
from sopo.rl.packing import Pack, training_rows
from sopo.rl.rollout import Task
from sopo.rl.stats import running_sums
from sopo.rl.trajectory import Group
from sopo.training.batches import Batches
from sopo.training.metrics import Meter, StepMetrics, UpdateStats
from sopo.training.run.checkpoints import Progress
from sopo.training.schedule import learning_rate
from sopo.training.sync import WeightSync


@dataclass
class Stepper:
    """Takes RL steps. Every rank runs the same step, and holds all of its groups once they are graded."""

    config: TrainConfig
    task: Task
    batches: Batches
    sync: WeightSync
    policy: "PolicyUpdate"
    meter: Meter

    def step(self, state: Progress) -> tuple[list[Group], StepMetrics]:
        """Takes one step, and advances `state` if all of it succeeds."""
        # 1. Give the sampler the newest weights.
        self.publish_weights(state)

        groups: list[Group] = []
        for _ in range(1 + self.config.refill_rounds):  # A refill draws new prompts in place of the ties.
            lacking = self.config.prompts_per_step - len(drop_ties(groups))
            # 2. Play a group of episodes for each prompt. After a wrong answer, the teacher may give a hint.
            played = self.play_episodes(state, first=state.position + len(groups), count=lacking)
            # 3. Turn the scores of the turns into rewards, and each group's rewards into advantages.
            groups += self.grade(played, state.running_f1)

        # 4. Drop the groups whose rewards all tie, since their advantages are 0.
        kept = drop_ties(groups)

        # 5. Make the student's tokens likelier where their advantage is positive, and less likely elsewhere.
        update = self.update(state, kept) if kept else self.skip_update(state, groups)

        # 6. Stop if the trainer's logprobs are far from the sampler's, which then had stale weights.
        self.sync.check_batch(update.logprob_gap, state.step, has_updated=bool(kept))

        metrics = self.meter.finish_step(state.step, groups, update, self.sync.gap)
        state.advance(len(groups), update.grad_norm > 0, running_sums(state.f1_sums, groups))
        return groups, metrics

    # The methods below add the timers and the ranks to those calls.

    def publish_weights(self, state: Progress) -> None:
        with self.meter.timing("sync"):
            self.sync.publish(state.step)
        self.meter.begin_counting_tokens()

    def play_episodes(self, state: Progress, first: int, count: int) -> list[Group]:
        """Returns this rank's share of the groups, each played by `Rollout.group` in rl/rollout.py."""
        with self.meter.timing("sampling"):
            self.batches.start_ahead(state)
            return self.batches.play(first, count)

    def grade(self, played: list[Group], running_f1: float) -> list[Group]:
        """Grades this rank's groups, for detection by `grade` in rl/reward.py. Returns those of all ranks."""
        with self.meter.timing("sampling"):
            return self.batches.gather(lambda: [self.task.grade(group, running_f1) for group in played])

    def update(self, state: Progress, kept: list[Group]) -> UpdateStats:
        with self.meter.timing("update"):
            self.sync.sampler.sleep()  # The update needs its memory.
            return self.policy.apply(kept, self._learning_rate(state))

    def skip_update(self, state: Progress, groups: list[Group]) -> UpdateStats:
        with self.meter.timing("update"):
            self.sync.sampler.sleep()
            return self.policy.skip(groups[0], self._learning_rate(state))

    def close(self) -> None:
        self.batches.close()
        self.policy.learner.close()

    def _learning_rate(self, state: Progress) -> float:
        state.planned_steps = state.planned_steps or self.config.steps
        warmup_share = self.policy.learner.config.warmup_share
        return learning_rate(self.config.learning_rate, state.step + 1, state.planned_steps, warmup_share)


def drop_ties(groups: Sequence[Group]) -> list[Group]:
    return [group for group in groups if group.kept]


@dataclass(frozen=True)
class PolicyUpdate:
    """Lays graded groups out as rows, and has the learner minimise their loss from rl/loss.py."""

    learner: Learner
    train: TrainConfig
    loss: LossConfig
    temperature: float  # The sampler's. The trainer applies it too, so that both see one distribution.
    reference: Policy | None = None  # The model that the KL penalty keeps the policy close to.

    def apply(self, groups: list[Group], rate: float) -> UpdateStats:
        packs = self.learner.plan([training_rows(group) for group in groups])
        old_logprobs: dict[int, list[Tensor]] = {}
        reference_logprobs: dict[int, Sequence[Tensor | None]] = {}
        loss_of = partial(row_loss, config=self.loss, learns_whole_rescues=self.train.method == "sopo-rescue")

        def objective(pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
            key = id(pack)
            # The first pass runs before any weight has changed, so its logprobs are the old policy's.
            if key not in old_logprobs:
                old_logprobs[key] = [values.detach() for values in logprobs]
                reference_logprobs[key] = self._reference_logprobs(pack)
            rows = zip(pack.rows, logprobs, old_logprobs[key], reference_logprobs[key], strict=True)
            return [loss_of(row, new, old, reference) for row, new, old, reference in rows]

        passes = []
        for _ in range(self.train.updates_per_batch):
            passes.append(self.learner.update(packs, objective, rate, self.temperature))
        return UpdateStats.of_passes(passes, rate)

    def skip(self, group: Group, rate: float) -> UpdateStats:
        """Changes no weight, but still measures the logprob gap on one episode."""
        gap = self.learner.gap(training_rows(group)[0], self.temperature)
        return UpdateStats(learning_rate=rate, logprob_gap=self.learner.ranks.gather(gap)[0])

    def _reference_logprobs(self, pack: Pack) -> Sequence[Tensor | None]:
        if self.reference is None:
            return [None] * len(pack.rows)
        with torch.no_grad():
            logprobs, _ = self.reference(pack, self.temperature)
        return by_row(pack, logprobs)
