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
    """Returns the span of each sentence, without its list mark and the space around it."""
    bare = LIST_MARK.sub(lambda mark: " " * len(mark[0]), text)
    gaps = list(_END.finditer(bare))
    starts = [0, *(gap.end() for gap in gaps)]
    ends = [*(gap.start() for gap in gaps), len(bare)]
    spans = []
    for start, end in zip(starts, ends, strict=True):
        piece = bare[start:end]
        if piece.strip():
            spans.append(Span(end - len(piece.lstrip()), start + len(piece.rstrip())))
    return spans


def claim_spans(text: str) -> list[Span]:
    """Returns the span of each sentence that is neither a heading nor, in English, a refusal."""
    return [span for span in sentence_spans(text) if not _NO_CLAIM.match(text[span.start : span.end])]


def sentences(response: str) -> list[str]:
    """Returns a response's distinct sentences as its claims, which needs no model."""
    return distinct(response[start:end] for start, end in claim_spans(response))


def asides(response: str) -> list[str]:
    """Returns the headings and refusals that are long enough to hide a claim."""
    others = sorted(set(sentence_spans(response)) - set(claim_spans(response)))
    texts = [response[start:end] for start, end in others]
    return distinct(text for text in texts if len(text.split()) > 2)


def distinct(claims: Iterable[str]) -> list[str]:
    """Drops empty and repeated claims, ignoring case, so that saying a true thing twice earns nothing."""
    return list({claim.strip().casefold(): claim.strip() for claim in claims if claim.strip()}.values())
