"""Micro span and case scores, as RAGTruth's authors compute them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.spans import Counts, count_characters
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS
from sopo.eval.ranking import rank
from sopo.eval.slices import hard_cases


def score(
    examples: Sequence[Example], predictions: Mapping[str, Prediction], metric: str = "span_f1"
) -> JsonObject:
    """Scores the examples that have a prediction, overall and by task. `metric` is the primary one."""
    pairs = [(example, predictions[example.id]) for example in examples if example.id in predictions]
    has_spans = all(prediction.spans is not None and example.label is None for example, prediction in pairs)
    tasks = sorted({example.task for example, _ in pairs})
    by_task = {task: _score([p for p in pairs if p[0].task == task], has_spans) for task in tasks if task}
    metric = "case_f1" if metric == "span_f1" and not has_spans else metric
    answered = [example for example, _ in pairs]
    value = METRICS[metric].value(answered, predictions) if METRICS[metric].is_defined(answered) else None
    primary = {"metric": metric, "value": value}
    details = hard_cases(answered, predictions) if has_spans else {}
    answers = [each for _, each in pairs if not each.failure]
    if answers and all(each.score is not None for each in answers):
        scores = [0.0 if each.failure else each.score or 0.0 for _, each in pairs]
        details["ranking"] = rank(scores, [example.hallucinated for example in answered])
    return {**_score(pairs, has_spans), "tasks": by_task, "primary": primary, **details}


def _score(pairs: list[tuple[Example, Prediction]], has_spans: bool) -> JsonObject:
    characters = cases = Counts()
    for example, prediction in pairs:
        characters += count_characters(prediction.spans or (), example.spans)
        flagged, hallucinated = prediction.positive, example.hallucinated
        cases += Counts(flagged and hallucinated, flagged, hallucinated)
    failures = Counter(prediction.failure for _, prediction in pairs if prediction.failure)
    return {
        "n": len(pairs),
        "span": _rates(characters) if has_spans else None,
        "case": _rates(cases),
        "false_alarm_rate": false_alarm_rate(pairs),
        "failed": failures.total(),
        "failures": dict(failures),
        "unlocated_quotes": sum(prediction.unlocated for _, prediction in pairs),
    }


def false_alarm_rate(pairs: Iterable[tuple[Example, Prediction]]) -> float | None:
    """The share of the faithful rows that were flagged, among those that have an answer."""
    flags = [answer.positive for example, answer in pairs if not example.hallucinated and not answer.failure]
    return sum(flags) / len(flags) if flags else None


def _rates(counts: Counts) -> dict[str, float | None]:
    """They are undefined where there is no error to find."""
    if not counts.gold:
        return dict.fromkeys(("precision", "recall", "f1"))
    return {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}
