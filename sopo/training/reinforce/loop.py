"""The RL loop: steps, validation, logs and checkpoints."""

from contextlib import closing
from functools import partial

from sopo.core.console import progress, say
from sopo.core.errors import SopoError
from sopo.core.files import JsonObject, read_log
from sopo.training.reinforce.health import Health
from sopo.training.reinforce.limits import limit_reached
from sopo.training.reinforce.step import Stepper
from sopo.training.run.checkpoints import Checkpoints, Progress
from sopo.training.run.folder import RunFolder
from sopo.training.run.trackers import Tracker, trackers
from sopo.training.student import Student
from sopo.training.validation import Validate, Validation, is_due, keep_if_best


class NothingToLearn(SopoError):
    on_every_rank = True


class Loop:
    def __init__(
        self,
        student: Student,
        stepper: Stepper,
        run: RunFolder,
        validate: Validate | None = None,
        at_start: Validation | None = None,
    ) -> None:
        """`at_start` is the starting model's validation, where that is already known."""
        self.at_start = at_start
        self.student, self.stepper, self.run, self.validate = student, stepper, run, validate
        self.config, self.ranks = student.config, student.ranks
        self.checkpoints = Checkpoints(run.checkpoints, "step", self.config.checkpoint, stepper.learner)
        self._flops = 0.0  # of all the steps so far

    def train(self) -> JsonObject:
        """Leaves the best model in the run folder's `model/`, and returns what the summary says of it."""
        with closing(self.stepper):
            state = self.checkpoints.resume()
            self.ranks.first(lambda: self.run.rewind(state.step, state.validated_step))
            earlier = self.ranks.first(lambda: read_log(self.run.metrics))
            health = Health(earlier)
            self._flops = sum(line.get("flops", 0.0) for line in earlier)
            try:
                self._take_steps(state, health)
            except SopoError as error:
                self.checkpoints.save_after(error, state)
                raise
            self.checkpoints.save(state)
            if not state.updates and state.step:
                raise NothingToLearn(
                    f"none of the {state.step} steps had anything to learn from. {health.cause()}"
                )
            if state.best_step is None:
                self.student.export(self.stepper.learner, self.run.model)
            else:
                self.ranks.first(
                    partial(self.run.publish_model, self.checkpoints.best_model(state.best_step))
                )
        return {
            "updates": state.updates,
            "model_step": state.step if state.best_step is None else state.best_step,
        }

    def _take_steps(self, state: Progress, health: Health) -> None:
        config = self.config
        with (
            trackers(config, self.run.path, state.step, enabled=self.ranks.rank == 0) as track,
            progress(config.train.method, config.train.steps, state.step) as advance,
        ):
            self._rescore_best(state)
            self._validate_if_due(state, track)
            while not (limit := limit_reached(config.train, state, self._flops)):
                self.ranks.check_signals()
                groups, metrics = self.stepper.step(state)
                self.ranks.first(partial(self.run.record_step, groups, metrics))
                self._flops += metrics["flops"]
                track.metrics(metrics)
                track.dialogues(state.step, groups)
                say(_describe(metrics))
                for warning in health.new_warnings(metrics):
                    say(f"Warning: {warning}.")
                advance()
                if state.idle_steps >= config.train.max_idle_steps:
                    idle, state.idle_steps = state.idle_steps, 0
                    raise NothingToLearn(
                        f"{idle} steps in a row had nothing to learn from; the last kept "
                        f"{metrics['kept_groups']} of {metrics['groups']} groups. "
                        f"{health.cause()}. The same command resumes"
                    )
                self._validate_if_due(state, track)
                self.checkpoints.save_if_due(state, metrics["seconds"])
            if state.step < config.train.steps:
                say(f"RL ends after step {state.step}, since it has reached {limit}")

    def _rescore_best(self, state: Progress) -> None:
        """A resumed run may validate in another way than the one that chose its best model."""
        if not self.validate or state.best_step is None:
            return
        earlier = self.ranks.first(lambda: read_log(self.run.validation))
        if not self.config.eval.every:  # it was validated for a threshold, and the last model is kept
            state.best_f1 = 0.0
        elif earlier and earlier[-1].get("temperature", 0) != self.config.eval.temperature:
            sampler = self.student.sampler(self.checkpoints.best_model(state.best_step))
            state.best_f1 = self.validate(sampler).score

    def _validate_if_due(self, state: Progress, track: Tracker) -> None:
        train = self.config.train
        last_step = state.step if limit_reached(train, state, self._flops) else train.steps
        if not (self.validate and is_due(self.student, state, self.config.eval.every, last_step)):
            return
        self.stepper.sync.publish(state.step)
        result = self.at_start if self.at_start and not state.step else self.validate(self.stepper.sampler)
        keep_if_best(self.student, self.checkpoints, state, result, self.run.validation, "step")
        track.metrics({"step": state.step, **result.tracked})


def _describe(metrics: JsonObject) -> str:
    line = (
        "step {step}: reward {reward:.3f}, first turn {first_turn_f1:.3f}, {turns:.2f} turns, "
        "kept {kept_groups}/{groups}, gradient {grad_norm:.3g}, {seconds:.1f} s"
    )
    empty = [
        f"{share:.0%} of {kind}"
        for kind in ("faithful", "hallucinated")
        if (share := metrics[f"empty_on_{kind}"]) is not None
    ]
    line += f"; empty on {', '.join(empty)}" if empty else ""
    line += "; " + ", ".join(
        f"{n} {name.replace('_', ' ')}" for name, n in sorted(metrics["endings"].items())
    )
    if metrics["hints"]:
        line += "; recovered after {recovered:.0%} of {hints} hints"
    if metrics["teacher_failures"] or metrics["teacher_leaks"]:
        line += "; of {teacher_calls} teacher calls {teacher_failures} failed and {teacher_leaks} leaked"
    return line.format(**metrics)
