"""Character-level precision, recall and F1."""

from collections.abc import Iterable
from dataclasses import dataclass

from sopo.core.example import Span


@dataclass(frozen=True)
class Counts:
    """Hits among predicted and gold items. Counts add up, which is what makes a score micro."""

    hit: int = 0
    predicted: int = 0
    gold: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.hit + other.hit, self.predicted + other.predicted, self.gold + other.gold)

    @property
    def precision(self) -> float:
        return self.hit / self.predicted if self.predicted else float(not self.gold)

    @property
    def recall(self) -> float:
        return self.hit / self.gold if self.gold else float(not self.predicted)

    @property
    def f1(self) -> float:
        total = self.predicted + self.gold
        return 2 * self.hit / total if total else 1.0


def merge(spans: Iterable[tuple[int, int]]) -> list[Span]:
    """The same characters as sorted spans that neither touch nor overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(end, merged[-1].end))
        elif end > start:
            merged.append(Span(start, end))
    return merged


def count_characters(predicted: Iterable[tuple[int, int]], gold: Iterable[tuple[int, int]]) -> Counts:
    ours, theirs = merge(predicted), merge(gold)
    predicted_size, gold_size, union = (
        sum(end - start for start, end in spans) for spans in (ours, theirs, merge(ours + theirs))
    )
    return Counts(predicted_size + gold_size - union, predicted_size, gold_size)


def span_f1(predicted: Iterable[tuple[int, int]], gold: Iterable[tuple[int, int]]) -> float:
    """Character-level F1 for one response; 1 when both sides are empty."""
    return count_characters(predicted, gold).f1
