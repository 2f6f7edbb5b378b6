"""The paper's hard cases: short spans, many spans and long contexts."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.spans import count_characters, span_f1
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS

_SHARES = (0, 0.5, 1, 2, 5, 10, 25, 100)  # percent of the response
_COUNTS = ("1 span", "2 spans", "3 spans", "4 or more spans")
_PERCENTILES = (0, 50, 75, 90, 99, 100)


def slices(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Only those that have rows. A range excludes its start, and equally long contexts share a rank."""
    shares = [100 * count_characters((), e.spans).gold / max(len(e.response), 1) for e in examples]
    lengths = sorted(len(example.context) for example in examples)
    ranks = [100 * (bisect_left(lengths, len(e.context)) + 1) / len(lengths) for e in examples]
    counts = [min(len(example.spans), len(_COUNTS)) for example in examples]
    ranges: list[tuple[str, Sequence[float], float, float]] = [
        *((f"{a:g}-{b:g}% hallucinated", shares, a, b) for a, b in pairwise(_SHARES)),
        *((name, counts, n, n + 1) for n, name in enumerate(_COUNTS)),
        *((f"context length percentile {a}-{b}", ranks, a, b) for a, b in pairwise(_PERCENTILES)),
    ]
    found = {
        name: [example for example, value in zip(examples, values, strict=True) if low < value <= high]
        for name, values, low, high in ranges
    }
    return {name: rows for name, rows in found.items() if rows}


def hard_cases(examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> JsonObject:
    """Span F1 on each slice, and how many rows have an F1 of their own in each tenth of [0, 1]."""
    histogram = [0] * 10
    for example in examples:
        prediction = predictions[example.id]
        f1 = 0.0 if prediction.failure else span_f1(prediction.spans or (), example.spans)
        histogram[min(int(10 * f1 + 1e-9), 9)] += 1
    metric = METRICS["span_f1"]
    return {
        "slices": {
            name: {
                "n": len(rows),
                "span_f1": metric.value(rows, predictions) if metric.is_defined(rows) else None,
            }
            for name, rows in slices(examples).items()
        },
        "f1_histogram": histogram,
    }
