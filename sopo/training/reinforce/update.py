"""The update of an RL step: packs the kept groups, and gives the learner their loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sopo.config import Config
from sopo.core.files import JsonObject
from sopo.engines.learning.learner import Learner
from sopo.engines.learning.policy import Policy, by_row
from sopo.rl.loss import RowLoss, policy_loss, rescue_loss
from sopo.rl.packing import Pack, TrainingRow, training_rows
from sopo.rl.trajectory import Group

_NO_UPDATE = {"grad_norm": 0.0, "packed_tokens": 0} | dict.fromkeys(("loss", "entropy", "masked", "clipped"))


@dataclass(frozen=True)
class PolicyUpdate:
    config: Config
    learner: Learner
    reference: Policy | None  # for the KL penalty

    def skip(self, group: Group) -> JsonObject:
        """With nothing to learn from, the sampler's gap is still measured."""
        gap = self.learner.gap(training_rows(group)[0], self.config.rollout.temperature)
        return {**_NO_UPDATE, "logprob_gap": self.learner.ranks.gather(gap)[0]}

    def apply(self, groups: list[Group], rate: float) -> JsonObject:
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
            return rescue_loss(new, row.rescue, learns_whole=self.config.train.method == "sopo-rescue")
        sampled, advantage = new.new_tensor(row.sampler_logprobs), new.new_tensor(row.advantage)
        return policy_loss(new, old, sampled, advantage, self.config.loss, frozen)

    def _reference_logprobs(self, pack: Pack) -> Sequence[Tensor | None]:
        if self.reference is None:
            return [None] * len(pack.rows)
        with torch.no_grad():
            return by_row(pack, self.reference(pack, self.config.rollout.temperature)[0])
