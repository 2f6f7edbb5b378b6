"""Which windows of a long context decide on each sentence of a response."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from statistics import median_high

from sopo.core.closest import LineIndex, lines_of
from sopo.core.verdicts import judged_spans


class Witnesses:
    """Joins the scores that the windows of a long context give to a response.

    A sentence's witnesses are the windows with lines that could support it. Only they can clear it,
    since another window that flags nothing may simply have missed the error.
    """

    def __init__(self, response: str, windows: Sequence[str]) -> None:
        self._holders: dict[str, set[int]] = defaultdict(set)  # the windows that hold a line
        for number, window in enumerate(windows):
            for line in lines_of(window):
                self._holders[line].add(number)
        self._index = LineIndex(self._holders)
        sentences = judged_spans(response)
        self.starts = [0, *(start for start, _ in sentences[1:])]
        self._by_sentence = [self._of(response[start:end]) for start, end in sentences] or [set()]

    def at(self, offset: int) -> set[int]:
        """Returns the numbers of the windows that could support the response's text at `offset`."""
        return self._by_sentence[bisect_right(self.starts, offset) - 1]

    def score_at(self, offset: int, scores: Sequence[float]) -> float:
        """Returns one score for the response's text at `offset`, from each window's score for it."""
        return _decide(self.at(offset), scores)

    def score_of(self, quote: str, scores: Sequence[float]) -> float:
        """Returns one score for a quote that has no place in the response."""
        return _decide(self._of(quote), scores)

    def _of(self, text: str) -> set[int]:
        lines = (self._index.lines[number] for number in self._index.sources(text))
        return {window for line in lines for window in self._holders[line]}


def _decide(witnesses: set[int], scores: Sequence[float]) -> float:
    """Returns the lowest of the witnesses' scores. With no witness, most windows must clear the text."""
    return min(scores[number] for number in witnesses) if witnesses else median_high(scores)
