"""The ways of scoring an answer's quotes, and the forms that an answer takes."""

import re
from collections import Counter
from collections.abc import Sequence

from sopo.core.example import Example
from sopo.core.locate import Matching
from sopo.core.spans import Counts
from sopo.rl.reward import turn_score

VERIFIERS = [*(matching.name.lower() for matching in Matching), "tokens"]  # `near` is the one that trains
_SENTENCE_WORDS = 6


def scores(example: Example, quotes: Sequence[str] | None) -> list[float]:
    if quotes is None:
        return [0.0] * len(VERIFIERS)
    return [*(turn_score(example, quotes, matching) for matching in Matching), _token_f1(example, quotes)]


def _token_f1(example: Example, quotes: Sequence[str]) -> float:
    """Bags of words, which take no account of where a quote stands."""
    ours, gold = (
        Counter(word for text in texts for word in re.findall(r"\w+", text.casefold()) or [text])
        for texts in (quotes, example.quotes)
    )
    return Counts((ours & gold).total(), ours.total(), gold.total()).f1


def answer_form(example: Example, quotes: Sequence[str] | None) -> str:
    """The first that applies."""
    if not quotes:
        return "unparsable" if quotes is None else "empty"
    if not all(quote.strip() and quote in example.response for quote in quotes):
        return "inexact quote"
    if any(example.response.count(quote) > 1 for quote in quotes):
        return "repeated text"
    if any(len(quote.split()) >= _SENTENCE_WORDS or quote.rstrip()[-1] in ".!?\u3002" for quote in quotes):
        return "sentence"
    return "number" if all(re.fullmatch(r"\W*\d[\d\W]*", quote) for quote in quotes) else "short phrase"
