"""Gives the sampler each new policy, and checks by their logprobs that it has taken it."""

import torch

from sopo.config import Config
from sopo.core.concurrency import run_async
from sopo.core.errors import SopoError
from sopo.core.seeds import derive_seed
from sopo.engines.learning.learner import Learner
from sopo.rl.packing import TrainingRow
from sopo.rl.sampling import PolicySampler, Request

_PROBE_TOKENS = 64
_MAX_GAPS = {torch.float32: 0.005, torch.bfloat16: 0.1}


class WeightSync:
    def __init__(
        self,
        config: Config,
        sampler: PolicySampler,
        learner: Learner,
        prompt: list[int],
        stop_ids: frozenset[int],
    ) -> None:
        self.config, self.sampler, self.learner = config, sampler, learner
        self._prompt, self._stop_ids = prompt, stop_ids
        self.limit = config.sampler.max_gap or _MAX_GAPS[learner.model.dtype]
        self.gap: float | None = None  # of the worst engine, after the last sync
        self._version: int | None = None

    def publish(self, version: int) -> None:
        if version == self._version:
            return
        self.sampler.load_weights(self.learner, version)
        # The transformers sampler adopts the trainer's own tensors, and refuses if one is missing.
        if self.config.sampler.backend != "transformers":
            self.gap = self._probe(version)
            self.check(self.gap, version)
        self._version = version

    def check(self, gap: float, version: int, can_save: bool = True) -> None:
        if not gap <= self.limit:
            error = SopoError(
                f"the sampler has stale weights: after step {version} its logprobs are {gap:.2g} a token "
                f"from the trainer's, and the limit is {self.limit:g}. If this model always differs so, "
                "raise sampler.max_gap"
            )
            error.on_every_rank, error.can_save = True, can_save
            raise error

    def _probe(self, version: int) -> float:
        """The prompt never changes, so keys that outlive a sync in the prefix cache show as well."""
        ranks, rules, prompt = self.learner.ranks, self.config.rollout, self._prompt
        request = Request(
            prompt,
            min(_PROBE_TOKENS, rules.max_turn_tokens),
            derive_seed(self.config.seed, "probe", version),
            temperature=rules.temperature,
            stop_ids=self._stop_ids,
        )
        samples = ranks.each(lambda: run_async(self.sampler.sample_each(request)))[ranks.rank]
        rows = [
            TrainingRow(prompt + s.ids, [len(prompt) + i for i in range(len(s.ids))], 0.0, s.logprobs)
            for s in samples
        ]
        gaps = ranks.gather([self.learner.gap(row, rules.temperature) for row in rows])
        return float(torch.tensor(gaps).max())  # unlike `max`, never passes over a NaN
