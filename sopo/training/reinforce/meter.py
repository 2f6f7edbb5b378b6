"""What an RL step cost, in time and FLOPs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from sopo.config import Config
from sopo.core.files import JsonObject
from sopo.engines.learning.learner import Learner
from sopo.rl.sampling import PolicySampler
from sopo.rl.stats import flops

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Meter:
    config: Config
    sampler: PolicySampler
    learner: Learner
    teacher_parameters: float
    _began: dict[str, tuple[float, int]] = field(default_factory=dict)  # the time, and the sampler's tokens

    def marking(self, phase: str, function: Callable[P, T]) -> Callable[P, T]:
        """The function with which `phase` begins."""

        def marked(*arguments: P.args, **options: P.kwargs) -> T:
            self._began[phase] = time.perf_counter(), self.sampler.computed_tokens
            return function(*arguments, **options)

        return marked

    def costs(self, metrics: JsonObject) -> JsonObject:
        ranks = self.learner.ranks
        computed = sum(ranks.gather(self.sampler.computed_tokens - self._began["sampling"][1]))
        sync, sampling, update = (self._began[phase][0] for phase in ("sync", "sampling", "update"))
        now = time.perf_counter()
        return self._flops(metrics, computed) | {
            "seconds": now - sync,
            "devices": ranks.count + len(self.config.sampler.urls),
            "sync_seconds": sampling - sync,
            "sampling_seconds": update - sampling,
            "update_seconds": now - update,
        }

    def _flops(self, metrics: JsonObject, sampler_tokens: int) -> JsonObject:
        """The paper's estimate, and what was really computed."""
        student, teacher = self.learner.parameter_count, self.teacher_parameters
        passes, packed = self.config.train.updates_per_batch, metrics["packed_tokens"]
        recomputed = self.config.learner.gradient_checkpointing * self.config.learner.checkpointed_share
        repeats = passes * recomputed + (self.config.loss.kl > 0)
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
