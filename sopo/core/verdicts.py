"""Verdicts in place: the parts of a response that get one, and the answer that verdicts add up to."""

import math
import random
from collections.abc import Iterable, Sequence

import regex

from sopo.core.answer import format_answer
from sopo.core.example import Example, Span
from sopo.core.sentences import sentence_spans

UNTUNED_THRESHOLD = 0.5

_CLOSERS = r"""[\p{Pe}\p{Pf}"'*_`]"""
# The ends that `sentence_spans` leaves: first, the stops of other scripts.
_END = regex.compile(
    rf"(?:[\p{{Sentence_Terminal}}\u0f0d\u037e](?<![\x00-\x7f])(?!(?<=\uff0e)\d))++{_CLOSERS}*+"
    rf"|[.!?](?:{_CLOSERS}|\[\d+\])++(?=\s++\P{{Ll}})"  # within quotes or emphasis, or before a citation
    r"|(?<=[\p{Thai}\p{Lao}]{20})(?= [\p{Thai}\p{Lao}])"  # a space is these scripts' only stop
)
_BODY = regex.compile(r"[\p{Pe}\p{Pf}]*+(?:\s|>|#+\s|[-*+]\s|\[[ xX]\]\s|```\w*$)*+(.*\S)", regex.DOTALL)


def judged_spans(response: str) -> list[Span]:
    """Returns the parts of a response that each get a verdict, without their leading marks.

    They are sentences in any script, list items, headings and table rows.
    """
    spans = []
    for start, end in sentence_spans(response):
        for cut in [*(stop.end() for stop in _END.finditer(response, start, end)), end]:
            body = _BODY.match(response, start, cut)
            if body and any(map(str.isalnum, body[1])):
                spans.append(Span(*body.span(1)))
            start = cut
    if not spans and response.strip():  # it has no letters or digits, but must not pass unread
        return [Span(0, len(response))]
    return spans


def gold_verdicts(example: Example, sentences: Iterable[Span]) -> list[bool]:
    """Returns for each sentence whether a gold span holds any of its letters or digits."""

    def share_text(sentence: Span, gold: Span) -> bool:
        shared = example.response[max(sentence.start, gold.start) : min(sentence.end, gold.end)]
        return any(character.isalnum() for character in shared)

    return [any(share_text(sentence, gold) for gold in example.spans) for sentence in sentences]


def flagged_spans(sentences: Sequence[Span], verdicts: Iterable[bool]) -> list[Span]:
    return [span for span, flagged in zip(sentences, verdicts, strict=True) if flagged]


def as_answer(response: str, spans: Iterable[Span]) -> str:
    """Writes flagged spans as a list of quotes, which is what teachers, reports and audits read."""
    return format_answer(response[start:end] for start, end in spans)


def log_probability(log_odds: float) -> float:
    """Returns the log of the sigmoid, computed so that it cannot overflow."""
    return min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds)))


def probability(log_odds: float) -> float:
    return math.exp(log_probability(log_odds))


def draw_verdicts(log_odds: Iterable[float], temperature: float, seed: int) -> list[bool]:
    """Draws a verdict for each sentence. True flags it."""
    draw = random.Random(seed)
    return [draw.random() < probability(odds / temperature) for odds in log_odds]
