"""Gives the sampler each new policy, and checks by their logprobs that it has taken it."""

from dataclasses import dataclass

import torch

from sopo.config import SamplerConfig
from sopo.core.concurrency import run_async
from sopo.core.errors import SopoError
from sopo.core.seeds import derive_seed
from sopo.engines.learning.learner import Learner
from sopo.rl.packing import TrainingRow
from sopo.rl.sampling import PolicySampler, Request

_PROBE_TOKENS = 64
_MAX_GAPS = {torch.float32: 0.005, torch.bfloat16: 0.1}
# The transformers sampler is handed the trainer's own tensors, so in bf16 its gap is only rounding. That has
# reached 0.12 with SmolLM2 and LoRA.
_MAX_GAPS_WITHOUT_TRANSFER = _MAX_GAPS | {torch.bfloat16: 0.5}


@dataclass(frozen=True)
class Probe:
    """The short sample by which an engine's weights are checked.

    Its prompt never changes, so it also shows keys and values that outlive a sync in the prefix cache.
    """

    prompt_ids: list[int]
    max_turn_tokens: int
    temperature: float
    stop_ids: frozenset[int]
    seed: int

    def request(self, version: int) -> Request:
        return Request(
            self.prompt_ids,
            min(_PROBE_TOKENS, self.max_turn_tokens),
            derive_seed(self.seed, "probe", version),
            temperature=self.temperature,
            stop_ids=self.stop_ids,
        )


class WeightSync:
    def __init__(self, config: SamplerConfig, sampler: PolicySampler, learner: Learner, probe: Probe) -> None:
        self.config = config
        self.sampler = sampler
        self.learner = learner
        self.gap: float | None = None  # The gap of the worst engine after the last sync.
        self._probe = probe
        limits = _MAX_GAPS_WITHOUT_TRANSFER if config.backend == "transformers" else _MAX_GAPS
        self._limit = config.max_gap or limits[learner.model.dtype]
        self._version: int | None = None

    def publish(self, version: int) -> None:
        """Loads the learner's weights into the sampler, unless it has this version already."""
        if version == self._version:
            return
        self.sampler.load_weights(self.learner, version)
        # The transformers sampler adopts the trainer's own tensors, so it needs no probe.
        if self.config.backend != "transformers":
            self.gap = self._measure_gap(version)
            self._check(self.gap, version, can_save=True)
        self._version = version

    def check_batch(self, gap: float, version: int, has_updated: bool) -> None:
        """Stops the run if a batch's logprob gap is too large. Weights that learnt from it are not saved."""
        if not self.config.max_lag:  # With a lag, the gap also holds the policy's real drift.
            self._check(gap, version, can_save=not has_updated)

    def _check(self, gap: float, version: int, can_save: bool) -> None:
        if gap <= self._limit:
            return
        error = SopoError(
            f"the sampler has stale weights: after step {version} its logprobs are {gap:.2g} a token "
            f"from the trainer's, and the limit is {self._limit:g}. If this model always differs so, "
            "raise sampler.max_gap"
        )
        error.on_every_rank = True
        error.can_save = can_save
        raise error

    def _measure_gap(self, version: int) -> float:
        """Has every engine sample the probe, and returns the largest gap from the trainer's logprobs."""
        ranks, request = self.learner.ranks, self._probe.request(version)
        samples = ranks.each(lambda: run_async(self.sampler.sample_each(request)))[ranks.rank]
        gaps = []
        for sample in samples:
            ids = request.ids + sample.ids
            row = TrainingRow(ids, list(range(len(request.ids), len(ids))), sampler_logprobs=sample.logprobs)
            gaps.append(self.learner.gap(row, request.temperature))
        return float(torch.tensor(ranks.gather(gaps)).max())  # Python's `max` could pass over a NaN.
