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
    """Returns an answer's score under each of `VERIFIERS`. `quotes` is None for an unparsable answer."""
    if quotes is None:
        return [0.0] * len(VERIFIERS)
    return [*(turn_score(example, quotes, matching) for matching in Matching), _token_f1(example, quotes)]


def _token_f1(example: Example, quotes: Sequence[str]) -> float:
    """Returns the F1 of the quoted words against the gold ones, wherever they stand in the response."""
    ours, gold = _bag_of_words(quotes), _bag_of_words(example.quotes)
    return Counts((ours & gold).total(), ours.total(), gold.total()).f1


def _bag_of_words(quotes: Sequence[str]) -> Counter[str]:
    bag: Counter[str] = Counter()
    for quote in quotes:
        words = re.findall(r"\w+", quote.casefold())
        bag.update(words or [quote])  # a quote without a word counts as one
    return bag


def answer_form(example: Example, quotes: Sequence[str] | None) -> str:
    """Names the kind of an answer, by the first of the tests below that applies."""
    if not quotes:
        return "unparsable" if quotes is None else "empty"
    if not all(quote.strip() and quote in example.response for quote in quotes):
        return "inexact quote"
    if any(example.response.count(quote) > 1 for quote in quotes):
        return "repeated text"
    if any(len(quote.split()) >= _SENTENCE_WORDS or quote.rstrip()[-1] in ".!?\u3002" for quote in quotes):
        return "sentence"
    return "number" if all(re.fullmatch(r"\W*\d[\d\W]*", quote) for quote in quotes) else "short phrase"
