"""The RL loop: steps, validation, logs and checkpoints."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sopo.core.console import progress, say
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.engines.models import device, load_model
from sopo.engines.policy import Policy
from sopo.rl.sampling import Sampler
from sopo.rl.task import Task
from sopo.training.checkpoints import Checkpoints, Progress
from sopo.training.run_folder import RunFolder, log_step
from sopo.training.step import Stepper
from sopo.training.student import Student
from sopo.training.trackers import trackers

_IDLE_ADVICE = (
    "A group teaches nothing when its rewards all tie or all its tokens are masked; "
    "look at rollouts/, and try a longer cold start or more prompts a step"
)


class _Idle(SopoError):
    on_every_rank = True


@dataclass(frozen=True)
class Validation:
    name: str
    score: float  # from 0 to 1; the model that scores best is kept
    record: Row  # for validation.jsonl
    tracked: Row


def make_stepper(
    student: Student,
    start: str | Path,
    task: Task,
    examples: Sequence[Example],
    teacher_parameters: float = 0.0,
) -> Stepper:
    config = student.config
    sampler, learner = student.sampler(start), student.learner(start)
    reference = None
    if config.loss.kl:
        reference = Policy(load_model(start, config.student.precision).to(device()).requires_grad_(False))
    return Stepper(config, examples, task, student.renderer, sampler, learner, reference, teacher_parameters)


class Loop:
    def __init__(
        self,
        student: Student,
        stepper: Stepper,
        run: RunFolder,
        validate: Callable[[Sampler], Validation] | None = None,
    ) -> None:
        self.student, self.stepper, self.run, self.validate = student, stepper, run, validate
        self.config, self.ranks = student.config, student.ranks
        self.checkpoints = Checkpoints(run.checkpoints, "step", self.config.checkpoint, stepper.learner)

    def train(self) -> Progress:
        """Leaves the best model in the run folder's `model/`."""
        with closing(self.stepper):
            state = self.checkpoints.resume()
            self.ranks.first(lambda: self.run.rewind(state.step, state.validated_step))
            try:
                self._take_steps(state)
            except SopoError as error:
                if error.can_save and (error.on_every_rank or self.ranks.count == 1):  # saving takes all
                    self.checkpoints.save(state)
                raise
            self.checkpoints.save(state)
            if not state.updates:
                raise _Idle(f"none of the {state.step} steps had anything to learn from. {_IDLE_ADVICE}")
            if state.best_step is None:
                self.student.export(self.stepper.learner, self.run.model)
            else:
                self.ranks.first(
                    partial(self.run.publish_model, self.checkpoints.best_model(state.best_step))
                )
        return state

    def _take_steps(self, state: Progress) -> None:
        config = self.config
        with (
            trackers(config, self.run.path, state.step, enabled=self.ranks.rank == 0) as track,
            progress(config.train.method, config.train.steps, state.step) as advance,
        ):
            self._validate_if_due(state, track)
            while state.step < config.train.steps:
                self.ranks.check_signals()
                groups, metrics = self.stepper.step(state)
                self.ranks.first(partial(self.run.record_step, groups, metrics))
                track(metrics)
                say(_describe(metrics))
                advance()
                if state.idle_steps >= config.train.max_idle_steps:
                    idle, state.idle_steps = state.idle_steps, 0
                    raise _Idle(
                        f"{idle} steps in a row had nothing to learn from; the last kept "
                        f"{metrics['kept_groups']} of {metrics['groups']} groups. "
                        f"{_IDLE_ADVICE}. The same command resumes"
                    )
                self._validate_if_due(state, track)
                if state.step % config.checkpoint.every == 0:
                    self.checkpoints.save(state)

    def _validate_if_due(self, state: Progress, track: Callable[[Row], None]) -> None:
        every, step = self.config.eval.every, state.step
        if not (self.validate and every):
            return
        if step == state.validated_step or (step % every and step < self.config.train.steps):
            return
        self.stepper.sync.publish(step)
        result = self.validate(self.stepper.sampler)
        if result.score >= state.best_f1:
            self.student.export(self.stepper.learner, self.checkpoints.best_model(step))
            state.best_step, state.best_f1 = step, result.score
            self.ranks.first(partial(self.checkpoints.prune_best_models, state))
        self.ranks.first(partial(log_step, self.run.validation, {"step": step, **result.record}))
        state.validated_step = step
        track({"step": step, **result.tracked})
        best = f"best {state.best_f1:.2%} at step {state.best_step}"
        say(f"step {step}: validation {result.name} {result.score:.2%} ({best})")


def _describe(metrics: Row) -> str:
    line = (
        "step {step}: reward {reward:.3f}, first turn {first_turn_f1:.3f}, {turns:.2f} turns, "
        "kept {kept_groups}/{groups}, gradient {grad_norm:.3g}, {seconds:.1f} s"
    )
    if metrics["teacher_failures"] or metrics["teacher_leaks"]:
        line += "; of {teacher_calls} teacher calls {teacher_failures} failed and {teacher_leaks} leaked"
    return line.format(**metrics)
