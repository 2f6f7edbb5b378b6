"""Rows cut from longer texts: a sentence beside its evidence, and an article with some of its sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from edits import plant

from sopo.core.example import Example, Span
from sopo.core.sentences import sentence_spans

_ARTICLE_CHARACTERS = 1600


def evidence_rows(faithful: Example, names: Sequence[str], draw: Random) -> Iterator[Example]:
    """Yields one sentence, as it is and with an edit, against the few sentences that hold its words."""
    sources = _sentences(re.sub(r"passage \d+:", "", faithful.context))
    claims = [text for text in _sentences(faithful.response) if "passage" not in text.lower()]
    for claim in draw.sample(claims, len(claims)):
        wanted, kept = _stems(claim) & _stems(faithful.context), []
        while wanted and sources and len(kept) < 3:
            kept.append(max(sources, key=lambda text: len(_stems(text) & wanted)))
            wanted -= _stems(kept[-1])
        context = " ".join(text for text in sources if text in kept)
        row = Example(id="", task="Evidence", context=context, response=claim)
        row = replace(row, question=faithful.question if draw.random() < 0.3 else None)
        if not wanted and 0 < len(context) < 500 and (planted := plant(row, names, draw)).spans:
            yield from (row, planted)
            return


def extract_rows(article: str, names: Sequence[str], draw: Random) -> Iterator[Example]:
    """Yields responses made of an article's sentences, against the article's beginning.

    A later sentence with new words is then on topic, but unsupported.
    """
    context = article[: max(end for _, end in sentence_spans(article[:_ARTICLE_CHARACTERS])[:-1])]
    known, given = _stems(context), _sentences(context)
    later = [text for text in _sentences(article[len(context) :]) if len(_stems(text) - known) > 3]
    if not later or len(given) <= 3:
        return
    for _ in range(3):
        added = draw.choice(later)
        parts = [text for text in given if draw.random() < 2.5 / len(given)]
        if draw.random() < 0.6 or not parts:
            parts.insert(draw.randint(0, len(parts)), added)
        response = " ".join(parts)
        start = response.find(added)
        spans = (Span(start, start + len(added)),) if start >= 0 else ()
        row = Example(id="", task="Extract", context=context, response=response, spans=spans)
        yield plant(row, names, draw) if draw.random() < 0.7 else row


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text) if 25 < end - start < 260]


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}|\d+", text.lower())}
