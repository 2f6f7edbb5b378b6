"""Training a detector: the job of `sopo train`."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.files import Row, copy_folder, read_log
from sopo.engines.ranks import join_ranks
from sopo.eval.baselines import flag_everything, word_overlap
from sopo.eval.metrics import score
from sopo.rl.task import DetectionTask
from sopo.training.checks.preflight import Inputs, check_packages, read_inputs, validates_cold_start
from sopo.training.openrlhf import stage as openrlhf
from sopo.training.openrlhf.flags import check_openrlhf
from sopo.training.pipeline import Job, run_job
from sopo.training.reinforce.loop import Loop
from sopo.training.reinforce.step import Stepper
from sopo.training.run.folder import RunFolder
from sopo.training.run.model_card import write_model_card
from sopo.training.scoring import evaluate, saved_threshold
from sopo.training.student import Student
from sopo.training.teachers import check_teacher, make_teacher
from sopo.training.validation import Validate, Validation, validate_detector


def train(config: Config, out: Path, engine: str = "sopo") -> Row | None:
    """Returns the summary on the first rank."""
    ranks, on_ray = join_ranks(), engine == "openrlhf" and config.train.steps > 0
    if on_ray and ranks.count > 1:
        raise InputError("Ray starts OpenRLHF's ranks; run `sopo train`, not the DeepSpeed launcher")
    if on_ray:
        check_openrlhf(config, out)
    check_packages(config)
    inputs = read_inputs(config)
    identity = inputs.identity | {
        "engine": engine if config.train.steps else None,
        "OpenRLHF step count": config.train.steps if on_ray else None,  # it fixes the data order
    }
    sizes = {name: len(rows) for name, rows in vars(inputs.parts).items()}
    details = {"data": inputs.provenance, "rows": sizes, "skipped": inputs.skipped}
    material = inputs.renderer, inputs.prompt, inputs.sft_rows, identity, details
    summary = run_job(DetectorJob(config, RunFolder(out), *material, inputs, on_ray))
    return summary if ranks.rank == 0 else None


@dataclass
class DetectorJob(Job):
    inputs: Inputs
    on_ray: bool
    _scores: dict[str, Row] = field(default_factory=dict)

    def check(self) -> None:
        check_teacher(self.config)
        super().check()
        if self.on_ray:
            openrlhf.check_cluster(self.config)

    def cold_start_validation(self, student: Student) -> Validate | None:
        return self._validation(student) if validates_cold_start(self.config) else None

    def reinforce(self, student: Student, start: str | Path) -> Row:
        if self.on_ray:
            return openrlhf.reinforce(student, self.inputs, start, self.run)
        teacher, teacher_parameters = make_teacher(self.config, self.inputs.teacher_prompt)
        task = DetectionTask(self.config, self.inputs.prompt, teacher)
        stepper = Stepper(student, start, task, self.inputs.parts.rl, teacher_parameters)
        at_start = student.ranks.first(self._known_validation)
        return Loop(student, stepper, self.run, self._validation(student), at_start).train()

    def score(self, student: Student, stage: str, model: str | Path, step: int = 0) -> None:
        folder, inputs = self.run.path / "eval" / stage, self.inputs
        kept_cold_start = stage == "final" and self.config.sft and not step
        if kept_cold_start and saved_threshold(model) == saved_threshold(self.run.sft_model):
            student.ranks.first(lambda: copy_folder(folder.with_name("sft"), folder))
        self._scores[stage] = evaluate(student, model, inputs.parts.test, inputs.provenance, folder, step)

    def summarise(self, summary: Row) -> Row:
        test, scores = self.inputs.parts.test, dict(self._scores)
        scores["final"] = scores.get("final") or scores["sft"]
        scores["flag_all"] = score(test, flag_everything(test))
        scores["word_overlap"] = score(test, word_overlap(test))
        summary = summary | {"n": len(test)}
        for kind in ("span", "case"):
            summary[f"{kind}_f1"] = {"base": None, "sft": None} | {
                name: result[kind]["f1"] for name, result in scores.items()
            }
        summary["failures"] = {name: result["failures"] for name, result in scores.items()}
        write_model_card(self.run, self.config, summary)
        return summary

    def _validation(self, student: Student) -> Validate:
        return partial(validate_detector, student, self.inputs.parts.validation)

    def _known_validation(self) -> Validation | None:
        """A reused cold start may have been validated on another sample, or at another temperature."""
        alike = len(self.inputs.parts.validation), self.config.eval.temperature
        records = [r for r in read_log(self.run.sft_validation) if (r["n"], r.get("temperature", 0)) == alike]
        best = max(reversed(records), key=lambda record: record["span"]["f1"], default=None)
        return Validation.of_detector(best) if best else None
