"""Micro span and case scores, as RAGTruth's authors compute them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.spans import Counts, count_characters
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS, Pairs, false_alarm_rate
from sopo.eval.ranking import Ranking, rank
from sopo.eval.slices import SliceScore, hard_cases


class Rates(TypedDict):
    """All three are None where the rows hold no error to find."""

    precision: float | None
    recall: float | None
    f1: float | None


class TaskScores(TypedDict):
    """The scores of one task, or of all tasks together."""

    n: int
    span: Rates | None  # by character; None if the labels or the predictions have no spans
    case: Rates  # by response
    false_alarm_rate: float | None
    failed: int
    failures: dict[str, int]  # by kind
    unlocated_quotes: int


class Primary(TypedDict):
    metric: str  # a name in METRICS
    value: float | None


class Latency(TypedDict):
    mean: float
    median: float
    p95: float


class Cost(TypedDict):
    """The mean tokens of a row, and the seconds that rows took."""

    prompt_tokens: float | None
    tokens: float | None
    concurrency: NotRequired[int]
    latency_seconds: NotRequired[Latency]


class Scores(TaskScores):
    """A detector's scores on a set of rows, as scores.json and --json give them."""

    tasks: dict[str, TaskScores]
    primary: Primary
    # Only with spans.
    slices: NotRequired[dict[str, SliceScore]]
    f1_histogram: NotRequired[list[int]]
    # Only for a detector that gives scores.
    ranking: NotRequired[Ranking | None]
    # Only when SOPO ran the model itself.
    cut: NotRequired[int]  # answers that the token limit stopped
    cost: NotRequired[Cost]
    data: NotRequired[JsonObject]  # the provenance of the rows
    source: NotRequired[JsonObject | None]  # the flags that chose them


def score(
    examples: Sequence[Example], predictions: Mapping[str, Prediction], metric: str = "span_f1"
) -> Scores:
    """Score the examples that have a prediction, overall and by task. `metric` is the primary one."""
    examples = [example for example in examples if example.id in predictions]
    pairs = [(example, predictions[example.id]) for example in examples]
    has_spans = all(prediction.spans is not None and example.label is None for example, prediction in pairs)
    if metric == "span_f1" and not has_spans:
        metric = "case_f1"

    by_task = {}
    for task in sorted({example.task for example in examples if example.task}):
        of_task = [(example, prediction) for example, prediction in pairs if example.task == task]
        by_task[task] = _score_task(of_task, has_spans)

    # mypy wants the optional keys of Scores in what is unpacked, although they are added below.
    scores: Scores = {
        **_score_task(pairs, has_spans),  # type: ignore[typeddict-item]
        "tasks": by_task,
        "primary": {"metric": metric, "value": METRICS[metric].value_if_defined(examples, predictions)},
    }
    if has_spans:
        hard = hard_cases(examples, predictions)
        scores["slices"] = hard["slices"]
        scores["f1_histogram"] = hard["f1_histogram"]
    answers = [prediction for _, prediction in pairs if not prediction.failure]
    if answers and all(answer.score is not None for answer in answers):
        ranked = [_ranking_score(prediction) for _, prediction in pairs]
        scores["ranking"] = rank(ranked, [example.hallucinated for example in examples])
    return scores


def _score_task(pairs: Pairs, has_spans: bool) -> TaskScores:
    characters = Counts()
    cases = Counts()
    for example, prediction in pairs:
        characters += count_characters(prediction.spans or (), example.spans)
        flagged, hallucinated = prediction.positive, example.hallucinated
        cases += Counts(hit=flagged and hallucinated, predicted=flagged, gold=hallucinated)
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


def _rates(counts: Counts) -> Rates:
    if not counts.gold:
        return {"precision": None, "recall": None, "f1": None}
    return {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}


def _ranking_score(prediction: Prediction) -> float:
    """Return the score by which a row is ranked. One without an answer flags nothing, so it ranks last."""
    if prediction.failure or prediction.score is None:
        return 0.0
    return prediction.score
