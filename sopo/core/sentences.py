"""Sentences, and those of them that claim something."""

import re
from collections.abc import Iterable

from sopo.core.example import Span

REFUSAL = re.compile(
    r"\b(i (do not|don.t) know|i (cannot|can.t|won.t)|i( am|.m) (unable to|sorry))\b", re.IGNORECASE
)
LIST_MARK = re.compile(r"^[ \t]*(?:[-*\u2022]|\d+[.)])[ \t]+", re.MULTILINE)
_NO_CLAIM = re.compile(
    r"\W*$|#|.*:\W*$"  # a rule or a heading
    rf"|(\w+, )?({REFUSAL.pattern}|(unable to|sorry)\b)"
    r"|(\w+, )?the (\w+ )?(passages?|context|text) (do|does)( not|n.t) (provide|contain|mention)",
    re.IGNORECASE,
)
# Not after an initial or a short title, such as U.S., Dr. or Jan.
_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)"
    r"(?<!\b(?:Mrs|Gen|Gov|Sen|Rep|Rev|Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec|Inc|Ltd|Fig|Ave)\.)"
    r" +(?![ a-z])|(?<=\u3002)|\n"
)


def sentence_spans(text: str) -> list[Span]:
    """Without list marks and the space around them."""
    bare = LIST_MARK.sub(lambda mark: " " * len(mark[0]), text)
    spans, start = [], 0
    for end, following in [*(gap.span() for gap in _END.finditer(bare)), (len(bare), 0)]:
        piece = bare[start:end]
        if piece.strip():
            spans.append(Span(end - len(piece.lstrip()), start + len(piece.rstrip())))
        start = following
    return spans


def claim_spans(text: str) -> list[Span]:
    """Each sentence that is neither a heading nor, in English, a refusal."""
    return [span for span in sentence_spans(text) if not _NO_CLAIM.match(text[span.start : span.end])]


def sentences(response: str) -> list[str]:
    """Claims without a model."""
    return distinct(response[start:end] for start, end in claim_spans(response))


def asides(response: str) -> list[str]:
    """The headings and refusals that are long enough to hide a claim."""
    others = sorted(set(sentence_spans(response)) - set(claim_spans(response)))
    return distinct(text for start, end in others if len((text := response[start:end]).split()) > 2)


def distinct(claims: Iterable[str]) -> list[str]:
    """Saying a true thing twice earns nothing."""
    return list({claim.strip().casefold(): claim.strip() for claim in claims if claim.strip()}.values())
