"""The paper's hard cases: short spans, many spans and long contexts."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TypedDict

from sopo.core.example import Example
from sopo.core.spans import count_characters, span_f1
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS

_SHARES = (0, 0.5, 1, 2, 5, 10, 25, 100)  # percent of the response
_COUNTS = ("1 span", "2 spans", "3 spans", "4 or more spans")
_PERCENTILES = (0, 50, 75, 90, 99, 100)


class SliceScore(TypedDict):
    n: int
    span_f1: float | None


class HardCases(TypedDict):
    slices: dict[str, SliceScore]
    f1_histogram: list[int]  # how many rows have an F1 of their own in each tenth of [0, 1]


def slices(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Return the rows of each slice that has any, by its name. A range excludes its start."""

    def between(values: Sequence[float], low: float, high: float) -> list[Example]:
        return [example for example, value in zip(examples, values, strict=True) if low < value <= high]

    found = {}
    shares = [_percent_hallucinated(example) for example in examples]
    for low, high in pairwise(_SHARES):
        found[f"{low:g}-{high:g}% hallucinated"] = between(shares, low, high)

    counts = [min(len(example.spans), len(_COUNTS)) for example in examples]
    for count, name in enumerate(_COUNTS, 1):
        found[name] = between(counts, count - 1, count)

    # Contexts of equal length share a percentile.
    lengths = sorted(len(example.context) for example in examples)
    ranks = [bisect_left(lengths, len(example.context)) + 1 for example in examples]
    percentiles = [100 * rank / len(lengths) for rank in ranks]
    for low, high in pairwise(_PERCENTILES):
        found[f"context length percentile {low}-{high}"] = between(percentiles, low, high)

    return {name: rows for name, rows in found.items() if rows}


def hard_cases(examples: Sequence[Example], predictions: Mapping[str, Prediction]) -> HardCases:
    """Return span F1 on each slice, and a histogram of the rows' own F1."""
    histogram = [0] * 10
    for example in examples:
        prediction = predictions[example.id]
        f1 = 0.0 if prediction.failure else span_f1(prediction.spans or (), example.spans)
        tenth = int(10 * f1 + 1e-9)  # rounding must not move an F1 on an edge into the lower tenth
        histogram[min(tenth, 9)] += 1
    by_slice = {
        name: SliceScore(n=len(rows), span_f1=METRICS["span_f1"].value_if_defined(rows, predictions))
        for name, rows in slices(examples).items()
    }
    return {"slices": by_slice, "f1_histogram": histogram}


def _percent_hallucinated(example: Example) -> float:
    return 100 * count_characters((), example.spans).gold / max(len(example.response), 1)
