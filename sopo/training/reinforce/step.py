"""One RL step: publish the weights, sample groups, drop ties, update."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from sopo.config import Config
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.engines.learning.learner import Learner
from sopo.engines.learning.policy import Policy, by_row
from sopo.rl.loss import RowLoss, policy_loss, rescue_loss
from sopo.rl.packing import Pack, TrainingRow, training_rows
from sopo.rl.render import Renderer
from sopo.rl.rollout import Rollout
from sopo.rl.sampling import PolicySampler
from sopo.rl.stats import flops, rollout_stats, running_sums
from sopo.rl.task import Task
from sopo.rl.trajectory import Group
from sopo.training.reinforce.batches import Batches
from sopo.training.reinforce.sync import WeightSync
from sopo.training.run.checkpoints import Progress
from sopo.training.schedule import learning_rate

_NO_UPDATE = {"grad_norm": 0.0, "packed_tokens": 0} | dict.fromkeys(("loss", "entropy", "masked", "clipped"))


class Stepper:
    def __init__(
        self,
        config: Config,
        examples: Sequence[Example],
        task: Task,
        renderer: Renderer,
        sampler: PolicySampler,
        learner: Learner,
        reference: Policy | None = None,
        teacher_parameters: float = 0.0,
    ) -> None:
        self.config, self.task, self.sampler, self.learner = config, task, sampler, learner
        self.reference, self.teacher_parameters = reference, teacher_parameters
        rollout = Rollout(task, renderer, sampler, config.rollout, config.student.answer)
        self.batches = Batches(config, examples, rollout, learner.ranks)
        self.sync = WeightSync(config, sampler, learner, rollout.prompt(examples[0]), renderer.stop_ids)

    def step(self, state: Progress) -> tuple[list[Group], Row]:
        """`state` advances only if the whole step is taken."""
        sampler, train, step = self.sampler, self.config.train, state.step + 1
        started = time.perf_counter()
        self.sync.publish(state.step)
        synced, computed_before = time.perf_counter(), sampler.computed_tokens
        self.task.running_f1 = state.running_f1
        groups = self.batches.take(state)
        sampled = time.perf_counter()
        sampler.sleep()
        state.planned_steps = state.planned_steps or train.steps
        rate = learning_rate(train.learning_rate, step, state.planned_steps, self.config.learner.warmup_share)
        kept = [group for group in groups if group.kept]
        metrics: Row = {"step": step, **rollout_stats(groups), "learning_rate": rate}
        metrics |= self._update(kept, rate) if kept else self._skip_update(groups[0])
        oldest = min(t.turns[0].policy_version for group in groups for t in group.trajectories)
        metrics |= {"policy_lag": state.step - oldest, "sync_gap": self.sync.gap}
        if not self.config.sampler.max_lag:  # with a lag, a batch's gap holds the policy's real drift too
            self.sync.check(metrics["logprob_gap"], state.step, can_save=not kept)
        state.step, state.position = step, state.position + len(groups)
        state.f1_sums = running_sums(state.f1_sums, groups)
        learned = metrics["grad_norm"] > 0
        state.updates += learned
        state.idle_steps = 0 if learned else state.idle_steps + 1
        computed = sum(self.learner.ranks.gather(sampler.computed_tokens - computed_before))
        now = time.perf_counter()
        times = {
            "seconds": now - started,
            "devices": self.learner.ranks.count + len(self.config.sampler.urls),
            "sync_seconds": synced - started,
            "sampling_seconds": sampled - synced,
            "update_seconds": now - sampled,
        }
        return groups, metrics | self._flops(metrics, computed) | times

    def close(self) -> None:
        self.batches.close()
        self.learner.close()

    def _skip_update(self, group: Group) -> Row:
        gap = self.learner.gap(training_rows(group)[0], self.config.rollout.temperature)
        return {**_NO_UPDATE, "logprob_gap": self.learner.ranks.gather(gap)[0]}

    def _update(self, groups: list[Group], rate: float) -> Row:
        temperature = self.config.rollout.temperature
        packs = self.learner.plan([training_rows(group) for group in groups])
        anchors: dict[int, tuple[list[Tensor], Sequence[Tensor | None]]] = {}

        def objective(pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
            # The first pass is under the old policy, which so needs none of its own.
            if id(pack) not in anchors:
                anchors[id(pack)] = [row.detach() for row in logprobs], self._reference_logprobs(pack)
            return list(map(self._loss, pack.rows, logprobs, *anchors[id(pack)]))

        passes = [
            self.learner.update(packs, objective, rate, temperature)
            for _ in range(self.config.train.updates_per_batch)
        ]
        result = passes[0] | {"clipped": sum(each["clipped"] for each in passes) / len(passes)}
        sampled = 1 - result.pop("rescued", 0.0)  # rescued tokens have no sampler to differ from
        return result | {name: result[name] / sampled for name in ("logprob_gap", "masked", "clipped")}

    def _loss(self, row: TrainingRow, new: Tensor, old: Tensor, frozen: Tensor | None) -> RowLoss:
        if row.rescue:
            return rescue_loss(new, row.rescue)
        sampled, advantage = new.new_tensor(row.sampler_logprobs), new.new_tensor(row.advantage)
        return policy_loss(new, old, sampled, advantage, self.config.loss, frozen)

    def _reference_logprobs(self, pack: Pack) -> Sequence[Tensor | None]:
        if self.reference is None:
            return [None] * len(pack.rows)
        with torch.no_grad():
            return by_row(pack, self.reference(pack, self.config.rollout.temperature)[0])

    def _flops(self, metrics: Row, sampler_tokens: int) -> Row:
        """The paper's estimate, and what was really computed."""
        student, teacher = self.learner.parameter_count, self.teacher_parameters
        passes, packed = self.config.train.updates_per_batch, metrics["packed_tokens"]
        recomputed = self.config.learner.gradient_checkpointing * self.config.learner.checkpointed_share
        repeats = passes * recomputed + (self.reference is not None)
        written, read = metrics["teacher_tokens"], metrics["teacher_prompt_tokens"]
        paper = flops(
            student, metrics["sampled_tokens"], passes * metrics["trained_tokens"], teacher, written
        )
        computed = flops(student, sampler_tokens + repeats * packed, passes * packed, teacher, written + read)
        # The paper counts the tokens that are written, and verdicts are nearly all reading.
        return {
            "flops": computed if self.config.student.answer == "verdicts" else paper,
            "flops_computed": computed,
        }
