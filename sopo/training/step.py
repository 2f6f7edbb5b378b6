"""One RL step: sample groups, drop ties, update, publish the weights."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sopo.config import Config
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.seeds import derive_seed
from sopo.core.stopping import gather, run_async
from sopo.engines.learner import Learner
from sopo.engines.policy import Policy, by_row
from sopo.rl.loss import RowLoss, policy_loss
from sopo.rl.packing import Pack, training_rows
from sopo.rl.rollout import Rollout
from sopo.rl.stats import flops, rollout_stats
from sopo.rl.trajectory import Group
from sopo.training.checkpoints import Progress
from sopo.training.schedule import learning_rate, row_at

_NO_UPDATE = {"grad_norm": 0.0, "packed_tokens": 0} | dict.fromkeys(
    ("loss", "entropy", "logprob_gap", "masked", "clipped")
)


@dataclass(frozen=True)
class Stepper:
    config: Config
    examples: Sequence[Example]
    rollout: Rollout
    learner: Learner
    reference: Policy | None = None
    teacher_parameters: float = 0.0

    def step(self, state: Progress) -> tuple[list[Group], Row]:
        """`state` advances only if the whole step is taken."""
        started, computed_before = time.perf_counter(), self.rollout.sampler.computed_tokens
        groups = self._sample(state.position)
        sampled = time.perf_counter()
        train, step = self.config.train, state.step + 1
        state.planned_steps = state.planned_steps or train.steps
        rate = learning_rate(train.learning_rate, step, state.planned_steps, self.config.learner.warmup_share)
        kept = [group for group in groups if group.kept]
        metrics: Row = {"step": step, **rollout_stats(groups), "learning_rate": rate}
        metrics |= self._update(kept, rate) if kept else _NO_UPDATE
        state.step, state.position = step, state.position + len(groups)
        learned = metrics["grad_norm"] > 0
        state.updates += learned
        state.idle_steps = 0 if learned else state.idle_steps + 1
        self.publish(step)
        computed = sum(self.learner.ranks.gather(self.rollout.sampler.computed_tokens - computed_before))
        now = time.perf_counter()
        times = {
            "seconds": now - started,
            "sampling_seconds": sampled - started,
            "update_seconds": now - sampled,
        }
        return groups, metrics | self._flops(metrics, computed) | times

    def publish(self, version: int) -> None:
        self.rollout.sampler.load_weights(self.learner.weights(), version)

    def _sample(self, position: int) -> list[Group]:
        """A refill draws only as many prompts as are lacking, so no usable group is ever thrown away."""
        ranks, groups = self.learner.ranks, list[Group]()
        for _ in range(1 + self.config.train.refill_rounds):
            lacking = self.config.train.prompts_per_step - sum(group.kept for group in groups)
            positions = range(position + len(groups), position + len(groups) + lacking)
            shares = ranks.each(partial(self._play, positions[ranks.rank :: ranks.count]))
            groups += [shares[index % ranks.count][index // ranks.count] for index in range(lacking)]
        return groups

    def _play(self, positions: range) -> list[Group]:
        seed = self.config.seed
        draws = [
            (self.examples[row_at(p, len(self.examples), seed)], derive_seed(seed, p)) for p in positions
        ]
        return run_async(gather(self.rollout.group(*draw) for draw in draws))

    def _update(self, groups: list[Group], rate: float) -> Row:
        temperature = self.config.rollout.temperature
        packs = self.learner.plan([training_rows(group) for group in groups])
        anchors: dict[int, tuple[list[Tensor], Sequence[Tensor | None]]] = {}

        def objective(pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
            # The first pass is under the old policy, which so needs none of its own.
            if id(pack) not in anchors:
                anchors[id(pack)] = [row.detach() for row in logprobs], self._reference_logprobs(pack)
            return [
                policy_loss(
                    new, old, new.new_tensor(row.sampler_logprobs), row.advantage, self.config.loss, frozen
                )
                for row, new, old, frozen in zip(pack.rows, logprobs, *anchors[id(pack)], strict=True)
            ]

        passes = [
            self.learner.update(packs, objective, rate, temperature)
            for _ in range(self.config.train.updates_per_batch)
        ]
        return passes[0] | {"clipped": sum(result["clipped"] for result in passes) / len(passes)}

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
        return {
            "flops": flops(
                student, metrics["sampled_tokens"], passes * metrics["trained_tokens"], teacher, written
            ),
            "flops_computed": flops(
                student, sampler_tokens + repeats * packed, passes * packed, teacher, written + read
            ),
        }
