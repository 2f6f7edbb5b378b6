"""The metrics that results are reported in, as counts for each row and a statistic of their sums."""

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

    def is_defined(self, examples: Sequence[Example]) -> bool:
        """F1 says how well errors are found, so it is undefined on rows that are all faithful."""
        return not self.needs_errors or any(example.hallucinated for example in examples)

    def table(self, examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> Array:
        return self.counts([(example, predictions[example.id]) for example in examples])

    def value(self, examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> float:
        return float(mean_ratio(self.table(examples, predictions).sum(0)))


def mean_ratio(sums: Array) -> Array:
    """The columns are pairs of numerator and denominator. Empty pairs are left out, and all empty is 0.

    So a draw that happens to hold no error gives no system an F1 for flagging nothing.
    """
    tops, bottoms = sums[..., 0::2], sums[..., 1::2]
    present = (bottoms > 0).sum(-1)
    total = np.divide(tops, bottoms, out=np.zeros_like(tops), where=bottoms > 0).sum(-1)
    return np.asarray(total / np.maximum(present, 1))


def _span_f1(pairs: Pairs) -> Array:
    counts = (count_characters(prediction.spans or (), example.spans) for example, prediction in pairs)
    return np.array([(2 * c.hit, c.predicted + c.gold) for c in counts], float)


def _case_f1(pairs: Pairs) -> Array:
    return np.array(
        [(2 * (p.positive and e.hallucinated), p.positive + e.hallucinated) for e, p in pairs], float
    )


def _accuracy(pairs: Pairs) -> Array:
    return np.array([(p.judges_rightly(e), 1) for e, p in pairs], float)


def _balanced_accuracy(pairs: Pairs) -> Array:
    """The unweighted mean over tasks, as the mean recall of each class in each task."""
    cells = [(example.task, example.hallucinated) for example, _ in pairs]
    columns = {cell: column for column, cell in enumerate(sorted(set(cells)))}
    table = np.zeros((len(pairs), len(columns), 2))
    table[range(len(pairs)), [columns[cell] for cell in cells]] = _accuracy(pairs)
    return table.reshape(len(pairs), -1)


METRICS = {
    "span_f1": Metric("span F1", _span_f1, needs_errors=True),
    "case_f1": Metric("case F1", _case_f1, needs_errors=True),
    "accuracy": Metric("accuracy", _accuracy),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy),
}
