"""Validation during a stage, which keeps the stage's best model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from sopo.core.console import say
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject, read_log
from sopo.core.forms import Form
from sopo.core.migrations import validation_temperature
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.eval.rows import describe_cuts, prediction_row, score_rows
from sopo.eval.threshold import best_threshold
from sopo.models.predictor import Predictor
from sopo.models.predictors.verdicts import at_threshold
from sopo.rl.sampling import Sampler
from sopo.training.run.checkpoints import Checkpoints, Progress
from sopo.training.run.folder import log_step
from sopo.training.scoring import predict_on_ranks
from sopo.training.student import Student, Trainee


@dataclass(frozen=True)
class Validation:
    score: float  # The span F1. The model with the highest is kept.
    case_f1: float
    record: JsonObject  # Its line of validation.jsonl.
    threshold: float = UNTUNED_THRESHOLD
    shortfall: str = ""  # Why the model may not replace the one that training began with.

    @classmethod
    def from_record(cls, record: JsonObject) -> Self:
        threshold = record.get("weighted_threshold") or record.get("threshold", UNTUNED_THRESHOLD)
        return cls(record["span"]["f1"], record["case"]["f1"], record, threshold)

    @property
    def tracked(self) -> dict[str, float]:
        """The figures for TensorBoard and Weights & Biases."""
        return {"validation_span_f1": self.score, "validation_case_f1": self.case_f1}


Validate = Callable[[Sampler], Validation]
AtThreshold = Callable[[Detection, float, str], Detection]  # Its last argument is the response.


def validate_student(
    student: Student, examples: Sequence[Example], temperature: float, sampler: Sampler
) -> Validation:
    """Validates the weights that a language model's sampler holds."""
    flag = _verdicts_at_threshold if student.form.needs_threshold else None
    return validate_predictor(student.predictor(sampler), examples, {"temperature": temperature}, flag)


def _verdicts_at_threshold(found: Detection, threshold: float, _response: str) -> Detection:
    return at_threshold(found, threshold)


def validate_predictor(
    predictor: Predictor,
    examples: Sequence[Example],
    settings: JsonObject,
    flag: AtThreshold | None,
    least_case_f1: float = 0.0,
    error_share: float = 0.0,
) -> Validation:
    """Scores a predictor, and records `settings` with its scores.

    With `flag`, it is scored at the threshold in `settings`, or else at its best one. So no method gains by
    merely moving the threshold. An `error_share` changes only the threshold that the model is saved with.
    """
    found = predict_on_ranks(predictor, examples, "validation")
    if flag:
        if "threshold" not in settings:
            settings = {"threshold": best_threshold(examples, found, least_case_f1)} | settings
            if error_share:
                settings["weighted_threshold"] = best_threshold(examples, found, error_share=error_share)
        found = {e.id: flag(found[e.id], settings["threshold"], e.response) for e in examples}
    scores = score_rows(examples, [prediction_row(name, each) for name, each in found.items()])
    return Validation.from_record({**scores, **settings})


def best_of_log(log: Path, rows: int, temperature: float) -> Validation | None:
    """Returns the best validation in a log that had this many rows and this temperature.

    A cold start that another run trained may have been validated in another way.
    """
    best = None
    for record in read_log(log):
        if record["n"] == rows and validation_temperature(record) == temperature:
            validation = Validation.from_record(record)
            if best is None or validation.score >= best.score:
                best = validation
    return best


def is_due(state: Progress, every: int, is_last_step: bool, form: Form) -> bool:
    """Tells whether to validate now. A form that needs a threshold is always validated at the end."""
    if state.step == state.validated_step:
        return False
    if is_last_step:
        return every > 0 or form.needs_threshold
    return every > 0 and state.step % every == 0


def keep_if_best(
    student: Trainee, checkpoints: Checkpoints, state: Progress, result: Validation, log: Path, label: str
) -> None:
    """Logs a validation, and saves the model if it is the stage's best so far."""
    ranks, step = student.ranks, state.step
    if result.score >= state.best_f1 and not result.shortfall:
        student.export(checkpoints.learner, checkpoints.best_model(step), result.threshold)
        state.best_step = step
        state.best_f1 = result.score
        ranks.first(partial(checkpoints.prune_best_models, state))
    shortfall = {"shortfall": result.shortfall} if result.shortfall else {}
    ranks.first(partial(log_step, log, {**result.record, **shortfall, "step": step}))
    state.validated_step = step
    best = result.shortfall or f"best {state.best_f1:.2%} at step {state.best_step}"
    say(f"{label} {step}: validation span F1 {result.score:.2%} ({best}){describe_cuts(result.record)}")
