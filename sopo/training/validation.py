"""Validation during a stage, which keeps the stage's best model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path

from sopo.core.console import say
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject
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
    name: str
    score: float  # from 0 to 1; the model that scores best is kept
    record: JsonObject  # for validation.jsonl
    tracked: JsonObject
    threshold: float = UNTUNED_THRESHOLD
    shortfall: str = ""  # why the model may not replace the one that training began with

    @classmethod
    def of_detector(cls, scores: JsonObject) -> "Validation":
        tracked = {f"validation_{kind}_f1": scores[kind]["f1"] for kind in ("span", "case")}
        return cls(
            "span F1", scores["span"]["f1"], scores, tracked, scores.get("threshold", UNTUNED_THRESHOLD)
        )


Validate = Callable[[Sampler], Validation]
AtThreshold = Callable[[Detection, float, str], Detection]  # with the response


def validate_detector(student: Student, examples: Sequence[Example], sampler: Sampler) -> Validation:
    settings = {"temperature": student.config.eval.temperature}
    judges = student.config.student.answer == "verdicts"
    flag: AtThreshold | None = (
        (lambda found, threshold, _: at_threshold(found, threshold)) if judges else None
    )
    return validate_predictor(student.predictor(sampler), examples, settings, flag)


def validate_predictor(
    predictor: Predictor,
    examples: Sequence[Example],
    settings: JsonObject,
    flag: AtThreshold | None,
    least_case_f1: float = 0.0,
) -> Validation:
    """With `flag` it is scored at its best threshold, so that no method gains by merely moving that.

    A threshold among the `settings` is kept.
    """
    found = predict_on_ranks(predictor, examples, "validation")
    if flag:
        settings = {"threshold": best_threshold(examples, found, least_case_f1)} | settings
        found = {e.id: flag(found[e.id], settings["threshold"], e.response) for e in examples}
    return Validation.of_detector(score_rows(examples, starmap(prediction_row, found.items())) | settings)


def is_due(student: Trainee, state: Progress, every: int, steps: int) -> bool:
    if state.step == state.validated_step:
        return False
    if state.step == steps:
        return bool(every) or student.config.student.answer != "quotes"  # the others need a threshold
    return bool(every) and state.step % every == 0


def keep_if_best(
    student: Trainee, checkpoints: Checkpoints, state: Progress, result: Validation, log: Path, label: str
) -> None:
    ranks, step = student.ranks, state.step
    if result.score >= state.best_f1 and not result.shortfall:
        student.export(checkpoints.learner, checkpoints.best_model(step), result.threshold)
        state.best_step, state.best_f1 = step, result.score
        ranks.first(partial(checkpoints.prune_best_models, state))
    shortfall = {"shortfall": result.shortfall} if result.shortfall else {}
    ranks.first(partial(log_step, log, {**result.record, **shortfall, "step": step}))
    state.validated_step = step
    best = result.shortfall or f"best {state.best_f1:.2%} at step {state.best_step}"
    say(f"{label} {step}: validation {result.name} {result.score:.2%} ({best}){describe_cuts(result.record)}")
