"""Character-level precision, recall and F1."""

from collections.abc import Iterable
from dataclasses import dataclass

from sopo.core.example import Span


@dataclass(frozen=True)
class Counts:
    """The numbers of predicted items, of gold items, and of hits, which are both.

    Counts add up, so the sum over many responses gives their micro-averaged scores.
    If nothing is predicted and nothing is gold, every score is 1.
    """

    hit: int = 0
    predicted: int = 0
    gold: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.hit + other.hit, self.predicted + other.predicted, self.gold + other.gold)

    @property
    def precision(self) -> float:
        if self.predicted:
            return self.hit / self.predicted
        return 0.0 if self.gold else 1.0

    @property
    def recall(self) -> float:
        if self.gold:
            return self.hit / self.gold
        return 0.0 if self.predicted else 1.0

    @property
    def f1(self) -> float:
        total = self.predicted + self.gold
        return 2 * self.hit / total if total else 1.0


def merge(spans: Iterable[tuple[int, int]]) -> list[Span]:
    """Returns sorted spans that cover the same characters, and neither touch nor overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(end, merged[-1].end))
        elif end > start:
            merged.append(Span(start, end))
    return merged


def count_characters(predicted: Iterable[tuple[int, int]], gold: Iterable[tuple[int, int]]) -> Counts:
    """Counts the predicted characters, the gold ones, and those that are both."""
    predicted_spans, gold_spans = merge(predicted), merge(gold)
    predicted_size, gold_size = _size(predicted_spans), _size(gold_spans)
    union_size = _size(merge(predicted_spans + gold_spans))
    return Counts(hit=predicted_size + gold_size - union_size, predicted=predicted_size, gold=gold_size)


def _size(spans: list[Span]) -> int:
    return sum(span.end - span.start for span in spans)


def span_f1(predicted: Iterable[tuple[int, int]], gold: Iterable[tuple[int, int]]) -> float:
    """Returns the F1 of one response's predicted characters against its gold ones.

    A span is a pair of offsets, of which the end is exclusive. A character in several spans counts once.
    The F1 is 1 if both sides are empty.
    """
    return count_characters(predicted, gold).f1
