"""A whole run: the cold start, RL and the held-out scores.

The same command resumes a run, since every stage keeps its work in the run folder and skips what is done.
Every rank runs all of this. `ranks.first(work)` runs `work` on the first rank, and gives each its result.
"""

import gc
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from sopo.config import Config, TrainConfig
from sopo.core.console import progress, say
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
from sopo.core.files import read_log
from sopo.core.migrations import validation_temperature
from sopo.core.signals import deferred_signals
from sopo.engines.learning.learner import Learner
from sopo.engines.ranks import join_ranks
from sopo.rl.rollout import DetectionTask, Rollout, Task
from sopo.rl.sampling import PolicySampler
from sopo.training.batches import Batches
from sopo.training.checks.servers import check_servers
from sopo.training.data import Inputs, check_earlier_rows, check_packages, read_inputs, validates_cold_start
from sopo.training.health import Health
from sopo.training.metrics import Meter, StepMetrics
from sopo.training.openrlhf import stage as openrlhf
from sopo.training.openrlhf.flags import check_openrlhf
from sopo.training.run.checkpoints import Checkpoints, Progress
from sopo.training.run.folder import RlResult, RunFolder, Summary, summary_of
from sopo.training.run.model_card import write_model_card
from sopo.training.run.opening import has_work_left, opened
from sopo.training.run.trackers import Tracker, trackers
from sopo.training.scoring import Scorer
from sopo.training.step import PolicyUpdate, Stepper
from sopo.training.student import Student
from sopo.training.supervised.reuse import reuse_cold_start
from sopo.training.supervised.sft import ValidateStep, cold_start, needs_cold_start
from sopo.training.sync import Probe, WeightSync
from sopo.training.tagger.pipeline import train_tagger
from sopo.training.teachers import check_teacher, make_teacher, record_teacher, recorded_teacher
from sopo.training.validation import Validate, Validation, best_of_log, is_due, keep_if_best, validate_student


def train(config: Config, out: Path, engine: str = "sopo", may_keep_start: bool = False) -> Summary | None:
    """Trains a detector in the folder `out`, and returns the run's summary on the first rank.

    `engine` names whose trainer runs RL. `train_tagger` explains `may_keep_start`.
    """
    ranks = join_ranks()
    if _is_on_ray(config.train, engine):
        if ranks.count > 1:
            raise InputError("Ray starts OpenRLHF's ranks; run `sopo train`, not the DeepSpeed launcher")
        check_openrlhf(config, out)
    check_packages(config.log, config.sampler)
    if config.student.form.is_encoder:
        summary = train_tagger(config, RunFolder(out), may_keep_start)
    else:
        summary = train_language_model(config, RunFolder(out), engine)
    return summary if ranks.rank == 0 else None


def train_language_model(config: Config, run: RunFolder, engine: str) -> Summary:
    ranks = join_ranks()
    inputs = read_inputs(config)
    identity = inputs.identity | {
        "engine": engine if config.train.steps else None,
        # OpenRLHF's order of the data depends on the number of steps, so there that number cannot change.
        "OpenRLHF step count": config.train.steps if _is_on_ray(config.train, engine) else None,
    }
    with opened(run, config, identity, inputs.details), deferred_signals():
        if has_work_left(run, config.train):
            ranks.first(lambda: _prepare(config, inputs, run, engine))
            student = Student(config, inputs.prompt, inputs.renderer, ranks, run.sync, inputs.trained_on)
            with closing(student):
                summary = _run_stages(config, student, inputs, run, engine)
            ranks.first(lambda: student.update_card(run.model))
            ranks.first(lambda: write_model_card(run, config, summary))
            ranks.first(lambda: run.write_summary(summary))
        return ranks.first(run.read_summary)


def _run_stages(config: Config, student: Student, inputs: Inputs, run: RunFolder, engine: str) -> Summary:
    scorer = Scorer(student, config.eval, inputs.parts.test, inputs.provenance, run)
    base = start = student.untrained(run.cut_model)
    # The base model is scored last, as nothing waits for it, unless servers would then be left holding it.
    scores_base_first = bool(config.sampler.urls)
    if config.eval.base and scores_base_first:
        scorer.score("base", base)

    if config.sft:
        if needs_cold_start(run):
            validate = _cold_start_validation(config, student, base, inputs)
            cold_start(config, student, base, inputs.sft_rows, run, validate)
        start = run.sft_model
        scorer.score("sft", start)

    result: RlResult | None = None
    if config.train.steps:
        if _is_on_ray(config.train, engine):
            result = openrlhf.reinforce(config, student, inputs, start, run)
        else:
            result = _reinforce_detector(config, student, start, inputs, run)
        gc.collect()  # DeepSpeed's engine holds reference cycles, and scoring needs its memory.
        scorer.score("final", run.model, result.model_step)
    else:
        student.ranks.first(lambda: run.publish_model(run.sft_model))

    if config.eval.base and not scores_base_first:
        scorer.score("base", base)
    return scorer.with_scores(summary_of(config.train, result))


def _reinforce_detector(
    config: Config, student: Student, start: str | Path, inputs: Inputs, run: RunFolder
) -> RlResult:
    ranks, rows = student.ranks, inputs.parts.validation
    teacher, teacher_parameters = None, 0.0
    if config.has_teacher:
        served = ranks.first(lambda: recorded_teacher(run.path))
        teacher, teacher_parameters = make_teacher(
            config.teacher, inputs.teacher_prompt, config.student, config.sampler, served
        )
    task = DetectionTask(inputs.prompt, teacher, config.rollout, config.reward_rules)
    stepper = make_stepper(config, student, start, task, inputs.parts.rl, teacher_parameters)
    validate = partial(validate_student, student, rows, config.eval.temperature)
    at_start = ranks.first(lambda: best_of_log(run.sft_validation, len(rows), config.eval.temperature))
    return Loop(config, student, stepper, run, validate, at_start).train()


def make_stepper(
    config: Config,
    student: Student,
    start: str | Path,
    task: Task,
    examples: Sequence[Example],
    teacher_parameters: float = 0.0,
) -> Stepper:
    """Loads the model `start` for RL, and gives each part of the step its settings."""
    sampler = student.sampler(start)
    learner = student.learner(start)
    reference = student.frozen_policy(start) if config.loss.kl else None
    rollout = Rollout(task, student.renderer, sampler, config.rollout, student.form)
    return Stepper(
        config=config.train,
        task=task,
        batches=Batches(rollout, examples, config.train, config.sampler.max_lag, config.seed, student.ranks),
        sync=_weight_sync(config, student, sampler, learner, rollout.prompt(examples[0])),
        policy=PolicyUpdate(learner, config.train, config.loss, config.rollout.temperature, reference),
        meter=Meter(
            sampler=sampler,
            learner=learner,
            form=student.form,
            updates_per_batch=config.train.updates_per_batch,
            has_reference=reference is not None,
            servers=len(config.sampler.urls),
            teacher_parameters=teacher_parameters,
        ),
    )


class NothingToLearn(SopoError):
    on_every_rank = True


class Loop:
    """The RL stage. It repeats the step, and between steps it logs, validates and saves checkpoints."""

    def __init__(
        self,
        config: Config,
        student: Student,
        stepper: Stepper,
        run: RunFolder,
        validate: Validate | None = None,
        at_start: Validation | None = None,
    ) -> None:
        """`at_start` is the starting model's validation, where the cold start has already taken it."""
        self.config = config
        self.student = student
        self.stepper = stepper
        self.run = run
        self.validate = validate
        self.at_start = at_start
        self.ranks = student.ranks
        self.checkpoints = Checkpoints(run.checkpoints, "step", config.checkpoint, stepper.policy.learner)
        self._flops = 0.0  # The cost of all the steps so far.

    def train(self) -> RlResult:
        """Runs the stage, and leaves the best model in `model/`, or the last if there is no validation."""
        with closing(self.stepper):
            state = self.checkpoints.resume()
            self.ranks.first(lambda: self.run.rewind(state.step, state.validated_step))
            earlier_steps = self.ranks.first(lambda: read_log(self.run.metrics))
            self._flops = sum(line.get("flops", 0.0) for line in earlier_steps)
            health = Health(earlier_steps)
            try:
                self._take_steps(state, health)
            except SopoError as error:
                self.checkpoints.save_after(error, state)
                raise
            self.checkpoints.save(state)
            if state.step and not state.updates:
                raise NothingToLearn(
                    f"none of the {state.step} steps had anything to learn from. {health.cause()}"
                )
            if state.best_step is None:
                self.student.export(self.stepper.policy.learner, self.run.model)
                return RlResult(state.updates, model_step=state.step)
            best_model = self.checkpoints.best_model(state.best_step)
            self.ranks.first(lambda: self.run.publish_model(best_model))
            return RlResult(state.updates, model_step=state.best_step)

    def _take_steps(self, state: Progress, health: Health) -> None:
        train = self.config.train
        with (
            trackers(self.config, self.run.path, state.step, enabled=self.ranks.rank == 0) as track,
            progress(train.method, train.steps, state.step) as advance,
        ):
            self._rescore_best(state)
            self._validate_if_due(state, track)
            while not self._limit_reached(state):
                self.ranks.check_signals()
                groups, metrics = self.stepper.step(state)
                self._flops += metrics.costs.flops

                line = metrics.to_row()
                self.ranks.first(partial(self.run.record_step, groups, line))
                track.metrics(line)
                track.dialogues(state.step, groups)
                say(metrics.describe())
                for warning in health.new_warnings(line):
                    say(f"Warning: {warning}.")
                advance()

                self._stop_if_idle(state, metrics, health)
                self._validate_if_due(state, track)
                self.checkpoints.save_if_due(state, metrics.costs.seconds)
            if state.step < train.steps:
                say(f"RL ends after step {state.step}, since it has reached {self._limit_reached(state)}")

    def _limit_reached(self, state: Progress) -> str | None:
        """Returns the name of a setting that ends RL at this point, if there is one."""
        train = self.config.train
        if state.step >= train.steps:
            return "train.steps"
        if train.max_flops and self._flops >= train.max_flops:
            return "train.max_flops"
        if train.stop_at_f1 and state.best_f1 >= train.stop_at_f1:
            return "train.stop_at_f1"
        return None

    def _stop_if_idle(self, state: Progress, metrics: StepMetrics, health: Health) -> None:
        idle_steps = state.idle_steps
        if idle_steps < self.config.train.max_idle_steps:
            return
        state.idle_steps = 0  # A resumed run gets as many steps again.
        raise NothingToLearn(
            f"{idle_steps} steps in a row had nothing to learn from; the last kept "
            f"{metrics.rollouts.kept_groups} of {metrics.rollouts.groups} groups. "
            f"{health.cause()}. The same command resumes"
        )

    def _validate_if_due(self, state: Progress, track: Tracker) -> None:
        is_last = self._limit_reached(state) is not None
        if self.validate is None or not is_due(state, self.config.eval.every, is_last, self.student.form):
            return
        self.stepper.sync.publish(state.step)
        if state.step == 0 and self.at_start:
            result = self.at_start
        else:
            result = self.validate(self.stepper.sync.sampler)
        keep_if_best(self.student, self.checkpoints, state, result, self.run.validation, "step")
        track.metrics({"step": state.step, **result.tracked})

    def _rescore_best(self, state: Progress) -> None:
        """Renews the best model's score if a resumed run validates in another way than it did before."""
        if self.validate is None or state.best_step is None:
            return
        earlier = self.ranks.first(lambda: read_log(self.run.validation))
        if not self.config.eval.every:  # It was validated only for its threshold. The last model is kept.
            state.best_f1 = 0.0
        elif earlier and validation_temperature(earlier[-1]) != self.config.eval.temperature:
            sampler = self.student.sampler(self.checkpoints.best_model(state.best_step))
            state.best_f1 = self.validate(sampler).score


def _prepare(config: Config, inputs: Inputs, run: RunFolder, engine: str) -> None:
    """Takes over any cold start that is reused, and checks the teacher and servers before the model loads."""
    if config.sft and config.sft.reuse and not run.sft_model.exists():
        reuse_cold_start(run, RunFolder(Path(config.sft.reuse)))
    if config.has_teacher:
        # OpenRLHF's steps reach the metrics only when it ends.
        has_taught = bool(read_log(run.metrics)) or any(run.path.glob("openrlhf/groups/*"))
        record_teacher(run.path, check_teacher(config.teacher, config.seed), has_taught)
    check_servers(config)
    check_earlier_rows(config.eval, inputs.parts)
    if _is_on_ray(config.train, engine):
        openrlhf.check_cluster(config.openrlhf)


def _cold_start_validation(
    config: Config, student: Student, model: str | Path, inputs: Inputs
) -> ValidateStep | None:
    """Returns the function that validates the cold start's current weights, if it is validated at all."""
    if not validates_cold_start(config.sft, student.form):
        return None
    sampler = student.sampler(model)
    first_row = inputs.sft_rows[0][0]
    prompt_ids = first_row.ids[: first_row.trained[0]]

    def validate(learner: Learner, step: int) -> Validation:
        _weight_sync(config, student, sampler, learner, prompt_ids).publish(step)
        result = validate_student(student, inputs.parts.validation, config.eval.temperature, sampler)
        sampler.sleep()
        return result

    return validate


def _weight_sync(
    config: Config, student: Student, sampler: PolicySampler, learner: Learner, prompt_ids: list[int]
) -> WeightSync:
    rules = config.rollout
    probe = Probe(
        prompt_ids, rules.max_turn_tokens, rules.temperature, student.renderer.stop_ids, config.seed
    )
    return WeightSync(config.sampler, sampler, learner, probe)


def _is_on_ray(train: TrainConfig, engine: str) -> bool:
    return engine == "openrlhf" and train.steps > 0
