"""Detectors that need no model. A trained one is of use only if it beats them."""

import re
from collections.abc import Callable, Sequence

from sopo.core.example import Example, Span
from sopo.eval.predictions import Prediction

# The whole rule is fixed, its sentences included, so that its scores stay comparable.
# The two limits were chosen on RAGTruth's QA training rows.
_LEAST_SHARE, _LEAST_WORDS, _STEM = 0.5, 5, 5
_SENTENCE = re.compile(r"\S.*?(?:(?<=[a-zA-Z)\"][.!?])(?=\s)|(?=\n)|$)")
_COMMON = (
    "a according also an and answer are as at based be been but by can do does following for from given has "
    "have here however i if in information is it its may no not of on or passage passages provided question "
    "so step steps such sure that the their there therefore these they this those to unable was were which "
    "who will with you your"
)
_STOP_WORDS = frozenset(_COMMON.split())


def flag_everything(examples: Sequence[Example]) -> dict[str, Prediction]:
    return {example.id: Prediction((Span(0, len(example.response)),), True) for example in examples}


def word_overlap(examples: Sequence[Example]) -> dict[str, Prediction]:
    """Flags a sentence when most of its content words are in neither context nor question. For English."""
    predictions = {}
    for example in examples:
        known, spans = set(_stems(f"{example.context} {example.question or ''}")), []
        for sentence in _SENTENCE.finditer(example.response):
            stems = _stems(sentence[0])
            if sum(stem not in known for stem in stems) >= max(_LEAST_WORDS, _LEAST_SHARE * len(stems)):
                spans.append(Span(*sentence.span()))
        predictions[example.id] = Prediction(tuple(spans), bool(spans))
    return predictions


def _stems(text: str) -> list[str]:
    return [word[:_STEM] for word in re.findall(r"[a-z]+|\d+", text.lower()) if word not in _STOP_WORDS]


BASELINES: dict[str, Callable[[Sequence[Example]], dict[str, Prediction]]] = {
    "flag-everything": flag_everything,
    "word-overlap": word_overlap,
}
