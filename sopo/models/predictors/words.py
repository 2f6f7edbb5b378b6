"""Turns a tagger's scores into words, and the words into flagged spans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import regex

from sopo.core.closest import UNSPACED
from sopo.core.detection import DetectedSpan, Detection, Judged, scored
from sopo.core.example import Span

UNREAD = -1.0  # the score of a character that no token covers
_LETTERS = rf"[\w--{UNSPACED}]++"
# A word such as "don't", a number such as 1,200.50, or any other single character but a space.
WORD = regex.compile(rf"(?V1){_LETTERS}(?:(?:['’]|(?<=\d)[.,:](?=\d)){_LETTERS})*+|(?!\s)\X")


def scored_words(response: str, scores: Sequence[float]) -> Iterator[DetectedSpan]:
    """Yield each word, number or mark, with the highest score of its characters."""
    for word in WORD.finditer(response):
        score = max(scores[word.start() : word.end()])
        if score != UNREAD:
            yield scored(response, Span(*word.span()), score)


def at_threshold(found: Detection, threshold: float, response: str) -> Detection:
    """Return the verdict that flags each word whose probability is at least `threshold`."""
    if not isinstance(found, Judged):  # the model never read it
        return found
    spans = tuple(_flagged(response, found.parts or (), threshold))
    return replace(found, status="hallucinated" if spans else "clean", spans=spans)


def _flagged(response: str, words: Sequence[DetectedSpan], threshold: float) -> Iterator[DetectedSpan]:
    """Yield a span for each run of words that reach the threshold. A citation is a span of its own."""
    runs = groupby(words, lambda word: (word.agreement >= threshold, word.kind == "citation"))
    for (is_flagged, _), group in runs:
        if is_flagged:
            run = list(group)
            start, end = run[0].start, run[-1].end
            scores = [word.agreement for word in run]
            kind = max(run, key=lambda word: word.agreement).kind
            yield DetectedSpan(start, end, response[start:end], min(scores), max(scores), kind=kind)
