"""One RL step, as docs/method.md gives it."""

from collections.abc import Sequence
from pathlib import Path

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.engines.devices import device
from sopo.engines.learning.policy import Policy
from sopo.engines.loading import load_model
from sopo.rl.rollout import Rollout
from sopo.rl.stats import rollout_stats, running_sums
from sopo.rl.task import Task
from sopo.rl.trajectory import Group
from sopo.training.reinforce.batches import Batches
from sopo.training.reinforce.meter import Meter
from sopo.training.reinforce.sync import WeightSync
from sopo.training.reinforce.update import PolicyUpdate
from sopo.training.run.checkpoints import Progress
from sopo.training.schedule import learning_rate
from sopo.training.student import Student


class Stepper:
    def __init__(
        self,
        student: Student,
        start: str | Path,
        task: Task,
        examples: Sequence[Example],
        teacher_parameters: float = 0.0,
    ) -> None:
        self.config = config = student.config
        self.task = task
        self.sampler, self.learner = sampler, learner = student.sampler(start), student.learner(start)
        reference = None
        if config.loss.kl:
            reference = Policy(load_model(start, config.student.precision).to(device()).requires_grad_(False))
        rollout = Rollout(task, student.renderer, sampler, config.rollout, config.student.answer)
        self.batches = Batches(config, examples, rollout, learner.ranks)
        self.sync = WeightSync(
            config, sampler, learner, rollout.prompt(examples[0]), student.renderer.stop_ids
        )
        self.update = PolicyUpdate(config, learner, reference)
        self._meter = Meter(config, sampler, learner, teacher_parameters)
        self._publish = self._meter.marking("sync", self.sync.publish)
        self._sample = self._meter.marking("sampling", self.batches.take)
        self._free_device = self._meter.marking("update", sampler.sleep)

    def step(self, state: Progress) -> tuple[list[Group], JsonObject]:
        """`state` advances only if the whole step is taken."""
        self._publish(state.step)
        self.task.running_f1 = state.running_f1
        groups = self._sample(state)  # played and graded by `Rollout.group`
        kept = [group for group in groups if group.kept]  # a tie has nothing to teach
        self._free_device()
        rate = self._rate(state)
        result = self.update.apply(kept, rate) if kept else self.update.skip(groups[0])
        if not self.config.sampler.max_lag:  # with a lag, a batch's gap holds the policy's real drift too
            self.sync.check(result["logprob_gap"], state.step, can_save=not kept)
        metrics = self._metrics(state, groups, {"learning_rate": rate, **result})
        state.advance(len(groups), result["grad_norm"] > 0, running_sums(state.f1_sums, groups))
        return groups, metrics

    def close(self) -> None:
        self.batches.close()
        self.learner.close()

    def _rate(self, state: Progress) -> float:
        train, warmup = self.config.train, self.config.learner.warmup_share
        state.planned_steps = state.planned_steps or train.steps
        return learning_rate(train.learning_rate, state.step + 1, state.planned_steps, warmup)

    def _metrics(self, state: Progress, groups: list[Group], result: JsonObject) -> JsonObject:
        oldest = min(t.turns[0].policy_version for group in groups for t in group.trajectories)
        metrics: JsonObject = {"step": state.step + 1, **rollout_stats(groups), **result}
        metrics |= {"policy_lag": state.step - oldest, "sync_gap": self.sync.gap}
        return metrics | self._meter.costs(metrics)
