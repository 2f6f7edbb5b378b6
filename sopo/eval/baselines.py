"""Detectors that need no model. A trained one is of use only if it beats them."""

from collections.abc import Callable, Sequence

from sopo.core.example import Example, Span
from sopo.core.overlap import new_sentences
from sopo.eval.predictions import Prediction


def flag_everything(examples: Sequence[Example]) -> dict[str, Prediction]:
    return {example.id: Prediction((Span(0, len(example.response)),), True) for example in examples}


def word_overlap(examples: Sequence[Example]) -> dict[str, Prediction]:
    flagged = {example.id: tuple(new_sentences(example)) for example in examples}
    return {name: Prediction(spans, bool(spans)) for name, spans in flagged.items()}


BASELINES: dict[str, Callable[[Sequence[Example]], dict[str, Prediction]]] = {
    "flag-everything": flag_everything,
    "word-overlap": word_overlap,
}
