"""The trained tagger that a run goes on from, which a later model must beat to replace it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import percent
from sopo.eval.bootstrap import DRAWS, Estimate, resample
from sopo.eval.predictions import Prediction, read_prediction
from sopo.eval.primary import METRICS, mean_ratio
from sopo.eval.rows import prediction_row
from sopo.models.predictor import Predictor
from sopo.training.scoring import predict_on_ranks
from sopo.training.validation import validate_predictor


@dataclass
class StartingTagger:
    predictor: Predictor
    validation: Sequence[Example]
    earlier: Sequence[Example]  # rows of what it was good at

    @cached_property
    def scores(self) -> JsonObject:
        """On the validation rows, at its own threshold."""
        return validate_predictor(self.predictor, self.validation, {}, None).record

    def shortfall(self, rival: Predictor, scores: JsonObject) -> str:
        """Why a model with these validation scores may not replace it, or nothing if it may."""

        def change(kind: str) -> str:
            before, after = percent(self.scores[kind]["f1"]), percent(scores[kind]["f1"])
            return f"validation {kind} F1 went from {before} to {after}"

        if scores["span"]["f1"] <= self.scores["span"]["f1"]:
            return change("span")
        if scores["case"]["f1"] < self.scores["case"]["f1"]:
            return change("case")
        return self._forgotten(rival)

    def _forgotten(self, rival: Predictor) -> str:
        """A loss on the earlier rows counts if its whole 95% interval is below 0."""
        sources = [example.source_id for example in self.earlier]
        if len(set(sources)) < FEWEST_UNITS:
            return ""
        answers = self._earlier_answers, self._answer_earlier(rival)
        has_spans = all(example.label is None for example in self.earlier)
        for metric in [METRICS["span_f1"], METRICS["case_f1"]] if has_spans else [METRICS["case_f1"]]:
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
