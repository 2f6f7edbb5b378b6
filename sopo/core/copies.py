"""The sentences of a response that copy its context, and so need no model."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sopo.core.example import Span
from sopo.core.verdicts import judged_spans

_FEWEST_SENTENCES = 3  # in a copy from the middle of a passage


def copied_spans(response: str, passages: Sequence[str]) -> list[Span]:
    """Returns the sentences with which the response opens, for as long as it only copies the context.

    Out of its place, a sentence may mean something else: "It closed in 1990" may have a new subject, and a
    price may belong to another plan. So each copied sentence must open a passage or follow what it follows
    there. Only a longer copy may start in the middle of a passage.
    """
    pairs: set[tuple[str, str]] = set()  # each sentence of the context, after the one before it
    for passage in passages:
        pairs.update(pairwise(["", *(text for _, text in _sentences(passage))]))
    known = {sentence for _, sentence in pairs}
    copied: list[Span] = []
    previous, starts_midway = "", False
    for span, sentence in _sentences(response):
        if ("", sentence) not in pairs and (previous, sentence) not in pairs:
            if copied or sentence not in known:
                break
            starts_midway = True
        copied.append(span)
        previous = sentence
    return [] if starts_midway and len(copied) < _FEWEST_SENTENCES else copied


def _sentences(text: str) -> Iterator[tuple[Span, str]]:
    """Yields each sentence's place, and its text with any number or tick box that stands before it."""
    previous_end = 0
    for span in judged_spans(text):
        yield span, " ".join(text[previous_end : span.end].split())
        previous_end = span.end
