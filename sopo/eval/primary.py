"""The metrics that results are reported in.

Each gives every row some counts, and is a function of their sums. That makes it cheap to bootstrap.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sopo.core.example import Example
from sopo.core.spans import count_characters
from sopo.eval.bootstrap import Array
from sopo.eval.predictions import Prediction

Pairs = Sequence[tuple[Example, Prediction]]


@dataclass(frozen=True)
class Metric:
    title: str
    counts: Callable[[Pairs], Array]
    needs_errors: bool = False
    only_faithful: bool = False  # whether the rows with an error play no part in it

    def is_defined(self, examples: Sequence[Example]) -> bool:
        """Tell whether these rows have a value. F1 has none on rows that are all faithful."""
        return not self.needs_errors or any(example.hallucinated for example in examples)

    def table(self, examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> Array:
        """Return a row of counts for each example, in the columns that `mean_ratio` reads."""
        return self.counts([(example, predictions[example.id]) for example in examples])

    def value(self, examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> float:
        return float(mean_ratio(self.table(examples, predictions).sum(0)))

    def value_if_defined(
        self, examples: Sequence[Example], predictions: Mapping[str, Prediction]
    ) -> float | None:
        return self.value(examples, predictions) if self.is_defined(examples) else None


def mean_ratio(sums: Array) -> Array:
    """Return the mean of the ratios on the last axis, where each numerator precedes its denominator.

    A ratio whose denominator is 0 is left out, and the mean of none is 0. So when a bootstrap draw happens
    to hold no error, flagging nothing does not earn a perfect F1.
    """
    numerators, denominators = sums[..., 0::2], sums[..., 1::2]
    is_defined = denominators > 0
    ratios = np.divide(numerators, denominators, out=np.zeros_like(numerators), where=is_defined)
    return np.asarray(ratios.sum(-1) / np.maximum(is_defined.sum(-1), 1))


def _span_f1(pairs: Pairs) -> Array:
    counts = (count_characters(prediction.spans or (), example.spans) for example, prediction in pairs)
    return np.array([(2 * each.hit, each.predicted + each.gold) for each in counts], float)


def _case_f1(pairs: Pairs) -> Array:
    rows = []
    for example, prediction in pairs:
        predicted, gold = int(prediction.positive), int(example.hallucinated)
        hit = min(predicted, gold)
        rows.append((2 * hit, predicted + gold))
    return np.array(rows, float)


def _accuracy(pairs: Pairs) -> Array:
    return np.array([(prediction.judges_rightly(example), 1) for example, prediction in pairs], float)


def _balanced_accuracy(pairs: Pairs) -> Array:
    """Give each class of each task a ratio of its own, so that the metric is the mean of their recalls."""
    classes = [(example.task, example.hallucinated) for example, _ in pairs]
    numbers = {each: number for number, each in enumerate(sorted(set(classes)))}
    table = np.zeros((len(pairs), len(numbers), 2))
    table[range(len(pairs)), [numbers[each] for each in classes]] = _accuracy(pairs)
    return table.reshape(len(pairs), -1)


def _false_alarms(pairs: Pairs) -> Array:
    """Count the flags among the faithful rows. A row without an answer is neither flagged nor clean."""
    rows = []
    for example, prediction in pairs:
        counts = not example.hallucinated and not prediction.failure
        rows.append((counts and prediction.positive, counts))
    return np.array(rows, float).reshape(-1, 2)


def false_alarm_rate(pairs: Pairs) -> float | None:
    """Return the share of the faithful rows that were flagged, among those that have an answer."""
    flagged, answered = _false_alarms(pairs).sum(0)
    return float(flagged / answered) if answered else None


METRICS = {
    "span_f1": Metric("span F1", _span_f1, needs_errors=True),
    "case_f1": Metric("case F1", _case_f1, needs_errors=True),
    "accuracy": Metric("accuracy", _accuracy),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy),
    "false_alarm_rate": Metric("false-alarm rate", _false_alarms, only_faithful=True),
}
