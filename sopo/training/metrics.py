"""What an RL step reports: its episodes, its update, and its cost in time and FLOPs."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

from sopo.core.files import JsonObject
from sopo.core.forms import Form
from sopo.engines.learning.learner import Learner
from sopo.rl.sampling import PolicySampler
from sopo.rl.stats import RolloutStats, flops, rollout_stats
from sopo.rl.trajectory import Group

Phase = Literal["sync", "sampling", "update"]


@dataclass(frozen=True, kw_only=True)
class UpdateStats:
    """The figures of an update, as means over the trained tokens. The defaults are those of a skipped one."""

    learning_rate: float
    logprob_gap: float  # The mean distance between the trainer's logprobs and the sampler's.
    grad_norm: float = 0.0
    packed_tokens: int = 0
    loss: float | None = None
    entropy: float | None = None
    masked: float | None = None
    clipped: float | None = None
    kl: float | None = None

    @classmethod
    def of_passes(cls, passes: Sequence[Mapping[str, float]], learning_rate: float) -> Self:
        """Sums up the passes over one batch. All figures but `masked` and `clipped` are the first pass's."""
        first = passes[0]
        sampled_share = 1 - first.get("rescued", 0.0)  # Rescued tokens have no sampler to differ from.
        return cls(
            learning_rate=learning_rate,
            logprob_gap=first["logprob_gap"] / sampled_share,
            grad_norm=first["grad_norm"],
            packed_tokens=int(first["packed_tokens"]),
            loss=first["loss"],
            entropy=first["entropy"],
            masked=sum(each["masked"] for each in passes) / len(passes) / sampled_share,
            clipped=sum(each["clipped"] for each in passes) / len(passes) / sampled_share,
            kl=first.get("kl"),
        )


@dataclass(frozen=True, kw_only=True)
class Costs:
    flops: float  # The paper's estimate.
    flops_computed: float  # All that went through a model.
    seconds: float
    devices: int
    sync_seconds: float
    sampling_seconds: float
    update_seconds: float


@dataclass(frozen=True, kw_only=True)
class StepMetrics:
    step: int
    rollouts: RolloutStats
    update: UpdateStats
    policy_lag: int  # The number of steps since the oldest episode began.
    sync_gap: float | None
    costs: Costs

    def to_row(self) -> JsonObject:
        """Returns the step's line of metrics.jsonl."""
        update = asdict(self.update)
        if self.update.kl is None:
            del update["kl"]
        sampler = {"policy_lag": self.policy_lag, "sync_gap": self.sync_gap}
        return {"step": self.step, **self.rollouts.to_row(), **update, **sampler, **asdict(self.costs)}

    def describe(self) -> str:
        """Returns the line that is printed after the step."""
        played = self.rollouts
        parts = [
            f"step {self.step}: reward {played.reward:.3f}, first turn {played.first_turn_f1:.3f}, "
            f"{played.turns:.2f} turns, kept {played.kept_groups}/{played.groups}, "
            f"gradient {self.update.grad_norm:.3g}, {self.costs.seconds:.1f} s"
        ]
        empty_shares = {"faithful": played.empty_on_faithful, "hallucinated": played.empty_on_hallucinated}
        empty = [f"{share:.0%} of {kind}" for kind, share in empty_shares.items() if share is not None]
        if empty:
            parts.append("empty on " + ", ".join(empty))
        endings = [f"{count} {name.replace('_', ' ')}" for name, count in sorted(played.endings.items())]
        parts.append(", ".join(endings))
        if played.hints:
            parts.append(f"recovered after {played.recovered:.0%} of {played.hints} hints")
        if played.teacher_failures or played.teacher_leaks:
            parts.append(
                f"of {played.teacher_calls} teacher calls {played.teacher_failures} failed "
                f"and {played.teacher_leaks} leaked"
            )
        return "; ".join(parts)


@dataclass(kw_only=True)
class Meter:
    """Times the phases of a step, and counts its FLOPs."""

    sampler: PolicySampler
    learner: Learner
    form: Form
    updates_per_batch: int
    has_reference: bool
    servers: int
    teacher_parameters: float
    _seconds: dict[Phase, float] = field(default_factory=lambda: defaultdict(float))
    _tokens_before: int = 0

    @contextmanager
    def timing(self, phase: Phase) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - started

    def begin_counting_tokens(self) -> None:
        """Leaves what the sampler has computed so far, such as validation, out of this step's FLOPs."""
        self._tokens_before = self.sampler.computed_tokens

    def finish_step(
        self, steps_before: int, groups: Sequence[Group], update: UpdateStats, sync_gap: float | None
    ) -> StepMetrics:
        """Returns a step's metrics, and sets the timers back to 0."""
        played = rollout_stats(groups)
        paper, computed = self._flops(played, update.packed_tokens)
        costs = Costs(
            # The paper counts the tokens that are written, but a student that gives verdicts only reads.
            flops=paper if self.form.writes_text else computed,
            flops_computed=computed,
            seconds=sum(self._seconds.values()),
            devices=self.learner.ranks.count + self.servers,
            sync_seconds=self._seconds["sync"],
            sampling_seconds=self._seconds["sampling"],
            update_seconds=self._seconds["update"],
        )
        self._seconds.clear()
        oldest = min(episode.turns[0].policy_version for group in groups for episode in group.trajectories)
        return StepMetrics(
            step=steps_before + 1,
            rollouts=played,
            update=update,
            policy_lag=steps_before - oldest,
            sync_gap=sync_gap,
            costs=costs,
        )

    def _flops(self, played: RolloutStats, packed_tokens: int) -> tuple[float, float]:
        """Returns the paper's estimate of a step's FLOPs, and those that were really computed."""
        student, teacher = self.learner.parameter_count, self.teacher_parameters
        passes, learner = self.updates_per_batch, self.learner.config
        paper = flops(
            student, played.sampled_tokens, passes * played.trained_tokens, teacher, played.teacher_tokens
        )

        # Gradient checkpointing and the KL penalty each add forward passes over the packed tokens.
        extra_passes = passes * learner.checkpointed_share if learner.gradient_checkpointing else 0.0
        if self.has_reference:
            extra_passes += 1
        sampler_tokens = sum(self.learner.ranks.gather(self.sampler.computed_tokens - self._tokens_before))
        forward_tokens = sampler_tokens + extra_passes * packed_tokens
        teacher_tokens = played.teacher_tokens + played.teacher_prompt_tokens
        return paper, flops(student, forward_tokens, passes * packed_tokens, teacher, teacher_tokens)
