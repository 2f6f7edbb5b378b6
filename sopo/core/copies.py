"""The sentences of a response that copy its context, and so need no model."""

import re
from collections.abc import Sequence
from itertools import pairwise

from sopo.core.example import Span
from sopo.core.verdicts import judged_spans


def copied_spans(response: str, passages: Sequence[str]) -> set[Span]:
    """Returns the sentences that the response copies whole, as long as it has added nothing of its own.

    After other words, a copied sentence may mean something else: "It closed in 1990" may have a new
    subject, and a price may stand under the wrong heading. So a copy must open the response, or follow what
    it follows in the context, or open a passage and follow another copy.
    """
    pairs: set[tuple[str, str]] = set()  # each sentence of the context, after the one before it
    for passage in passages:
        pairs.update(pairwise(["", *(_plain(passage, span) for span in judged_spans(passage))]))
    known = {sentence for _, sentence in pairs}
    copied = set()
    previous, follows_copy = "", True
    for span in judged_spans(response):
        sentence = _plain(response, span)
        opens = sentence in known if not previous else ("", sentence) in pairs
        follows_copy = follows_copy and (opens or (previous, sentence) in pairs)
        if follows_copy:
            copied.add(span)
        previous = sentence
    return copied


def _plain(text: str, span: Span) -> str:
    return re.sub(r"\s+", " ", text[span.start : span.end])
