"""Validates a tagger, and compares it with the trained tagger that its run began with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sopo.config import EvalConfig
from sopo.core.console import say
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import percent
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.learning.learner import Learner
from sopo.eval.bootstrap import DRAWS, Estimate, resample
from sopo.eval.predictions import Prediction, read_prediction
from sopo.eval.primary import METRICS, mean_ratio
from sopo.eval.rows import prediction_row
from sopo.models.card import read_card
from sopo.models.predictor import Predictor
from sopo.models.predictors.encoders import tagger_of
from sopo.models.predictors.words import at_threshold
from sopo.training.run.held_out import earlier_validation_rows
from sopo.training.scoring import predict_on_ranks
from sopo.training.supervised.sft import ValidateStep
from sopo.training.tagger.student import TaggerStudent
from sopo.training.validation import Validation, validate_predictor


def tagger_validation(
    student: TaggerStudent, config: EvalConfig, rows: Sequence[Example], must_beat_start: bool
) -> ValidateStep:
    """Returns the function that validates the tagger's current weights, and tunes its threshold."""
    start = student.config.model
    encoder = student.encoder(start)
    settings = _kept_threshold(start, rows)
    rival = None
    if must_beat_start:
        earlier = earlier_validation_rows(config) if config.earlier else []
        rival = StartingTagger(student.saved_predictor(start), rows, earlier)

    def validate(learner: Learner, _step: int) -> Validation:
        encoder.adopt(learner.weights())
        tagger = tagger_of(student.input, encoder, UNTUNED_THRESHOLD)
        if rival is None:
            return validate_predictor(tagger, rows, settings, at_threshold, error_share=config.error_share)
        least_case_f1 = rival.scores["case"]["f1"]
        result = validate_predictor(tagger, rows, settings, at_threshold, least_case_f1, config.error_share)
        tuned = tagger_of(student.input, encoder, result.threshold)
        return replace(result, shortfall=rival.shortfall(tuned, result.record))

    return validate


def _kept_threshold(start: str, rows: Sequence[Example]) -> JsonObject:
    """Returns the starting tagger's threshold as a setting, if the rows are too few to tune a new one."""
    card = read_card(start, from_hub=True)
    flawed = len({row.source_id for row in rows if row.spans})
    if card is None or flawed >= FEWEST_UNITS:
        return {}
    say(f"Only {flawed} validation sources have a span, so the threshold stays {card.threshold:.3g}")
    return {"threshold": card.threshold}


@dataclass
class StartingTagger:
    """The trained tagger that a run goes on from. A later model must beat it to replace it."""

    predictor: Predictor
    validation: Sequence[Example]
    earlier: Sequence[Example]  # Rows of the data that it was good at.

    @cached_property
    def scores(self) -> JsonObject:
        """Its scores on the validation rows, at its own threshold."""
        return validate_predictor(self.predictor, self.validation, {}, None).record

    def shortfall(self, rival: Predictor, scores: JsonObject) -> str:
        """Returns why a model with these validation scores may not replace it, or nothing if it may."""

        def change(kind: str) -> str:
            before, after = percent(self.scores[kind]["f1"]), percent(scores[kind]["f1"])
            return f"validation {kind} F1 went from {before} to {after}"

        if scores["span"]["f1"] <= self.scores["span"]["f1"]:
            return change("span")
        if scores["case"]["f1"] < self.scores["case"]["f1"]:
            return change("case")
        return self._forgotten(rival)

    def _forgotten(self, rival: Predictor) -> str:
        """Describes the rival's loss on the earlier rows, if the whole 95% interval of it is below 0."""
        sources = [example.source_id for example in self.earlier]
        if len(set(sources)) < FEWEST_UNITS:
            return ""
        answers = self._earlier_answers, self._answer_earlier(rival)
        has_spans = all(example.label is None for example in self.earlier)
        names = ["span_f1", "case_f1"] if has_spans else ["case_f1"]
        for name in names:
            metric = METRICS[name]
            before, after = (metric.value(self.earlier, each) for each in answers)
            tables = [[metric.table(self.earlier, each)] for each in answers]
            draws_before, draws_after = resample(tables, mean_ratio, sources, DRAWS)
            if Estimate.of(after - before, draws_after - draws_before).high < 0:
                return f"{metric.title} on the earlier data went from {percent(before)} to {percent(after)}"
        return ""

    @cached_property
    def _earlier_answers(self) -> dict[str, Prediction]:
        return self._answer_earlier(self.predictor)

    def _answer_earlier(self, predictor: Predictor) -> dict[str, Prediction]:
        found = predict_on_ranks(predictor, self.earlier, "earlier data")
        return {
            e.id: read_prediction(prediction_row(e.id, found[e.id]), e, f"id {e.id}") for e in self.earlier
        }
