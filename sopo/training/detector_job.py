"""Training a detector: the job of `sopo train`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_log
from sopo.engines.learning.learner import Learner
from sopo.engines.ranks import Ranks, join_ranks
from sopo.models.card import read_card
from sopo.rl.task import DetectionTask
from sopo.training.checks.preflight import Inputs, check_packages, read_inputs, validates_cold_start
from sopo.training.held_out_job import HeldOutJob, details_of
from sopo.training.openrlhf import stage as openrlhf
from sopo.training.openrlhf.flags import check_openrlhf
from sopo.training.pipeline import run_job
from sopo.training.reinforce.loop import Loop
from sopo.training.reinforce.step import Stepper
from sopo.training.reinforce.sync import WeightSync
from sopo.training.run.folder import RunFolder
from sopo.training.student import Student
from sopo.training.supervised.sft import ValidateStep
from sopo.training.tagger_job import tagger_job
from sopo.training.teachers import check_teacher, make_teacher, record_teacher, recorded_teacher
from sopo.training.validation import Validate, Validation, validate_detector


def train(config: Config, out: Path, engine: str = "sopo", may_keep_start: bool = False) -> JsonObject | None:
    """Returns the summary on the first rank. `tagger_job` explains `may_keep_start`."""
    ranks, on_ray = join_ranks(), engine == "openrlhf" and config.train.steps > 0
    if on_ray and ranks.count > 1:
        raise InputError("Ray starts OpenRLHF's ranks; run `sopo train`, not the DeepSpeed launcher")
    if on_ray:
        check_openrlhf(config, out)
    check_packages(config)
    if config.student.answer == "tags":
        summary = run_job(tagger_job(config, out, may_keep_start))
    else:
        summary = run_job(_detector_job(config, out, engine, on_ray))
    return summary if ranks.rank == 0 else None


def _detector_job(config: Config, out: Path, engine: str, on_ray: bool) -> "DetectorJob":
    inputs = read_inputs(config)
    identity = inputs.identity | {
        "engine": engine if config.train.steps else None,
        "OpenRLHF step count": config.train.steps if on_ray else None,  # it fixes the data order
    }
    details = details_of(inputs.parts, inputs.provenance, inputs.skipped)
    material = inputs.sft_rows, identity, details, inputs.parts, inputs.provenance
    return DetectorJob(config, RunFolder(out), *material, inputs, on_ray)


@dataclass
class DetectorJob(HeldOutJob[Student]):
    inputs: Inputs
    on_ray: bool

    def student(self, ranks: Ranks) -> Student:
        inputs = self.inputs
        return Student(self.config, inputs.prompt, inputs.renderer, ranks, self.run.sync, self.trained_on)

    def check(self) -> None:
        # OpenRLHF's steps reach the metrics only when it ends.
        has_taught = bool(read_log(self.run.metrics)) or any(self.run.path.glob("openrlhf/groups/*"))
        record_teacher(self.run.path, check_teacher(self.config), has_taught)
        super().check()
        if self.on_ray:
            openrlhf.check_cluster(self.config)

    def cold_start_validation(self, student: Student) -> ValidateStep | None:
        if not validates_cold_start(self.config):
            return None
        sampler, first = student.sampler(student.untrained(self.run.cut_model)), self.sft_rows[0][0]

        def validate(learner: Learner, step: int) -> Validation:
            probe = first.ids[: first.trained[0]]
            WeightSync(self.config, sampler, learner, probe, student.renderer.stop_ids).publish(step)
            result = self._validation(student)(sampler)
            sampler.sleep()
            return result

        return validate

    def reinforce(self, student: Student, start: str | Path) -> JsonObject:
        if self.on_ray:
            return openrlhf.reinforce(student, self.inputs, start, self.run)
        served = student.ranks.first(lambda: recorded_teacher(self.run.path))
        teacher, teacher_parameters = make_teacher(self.config, self.inputs.teacher_prompt, served)
        task = DetectionTask(self.config, self.inputs.prompt, teacher)
        stepper = Stepper(student, start, task, self.inputs.parts.rl, teacher_parameters)
        at_start = student.ranks.first(self._known_validation)
        return Loop(student, stepper, self.run, self._validation(student), at_start).train()

    def summarise(self, summary: JsonObject) -> JsonObject:
        """The model may have been saved before a resume changed the temperature at which it is scored."""
        card = read_card(str(self.run.model), from_hub=False)
        if card and card.answer == "quotes":
            card.model_copy(update={"temperature": self.config.eval.temperature}).write(self.run.model)
        return super().summarise(summary)

    def _validation(self, student: Student) -> Validate:
        return partial(validate_detector, student, self.inputs.parts.validation)

    def _known_validation(self) -> Validation | None:
        """A reused cold start may have been validated on another sample, or at another temperature."""
        alike = len(self.inputs.parts.validation), self.config.eval.temperature
        records = [r for r in read_log(self.run.sft_validation) if (r["n"], r.get("temperature", 0)) == alike]
        best = max(reversed(records), key=lambda record: record["span"]["f1"], default=None)
        return Validation.of_detector(best) if best else None
