"""A detector whose spans have kinds, and that needs no model."""

import re
from dataclasses import replace

from sopo.core.detection import Judged, scored
from sopo.core.example import Span
from sopo.models import kinds
from sopo.models.predictor import Recognised

ROW = {
    "id": "bridge",
    "context": ["The bridge opened in 1978.", "The river is wide."],
    "response": "The bridge opened in 1987[2]. It is blue.",
}
KINDS = [("1987", "contradicted"), ("[2]", "citation"), ("blue", "unmentioned")]
IN_WORDS = ["contradicted by the context", "cites the wrong passage", "not mentioned in the context"]


class KindsByRule:
    """Flags 1987, which a context with 1978 contradicts, and also "blue" and [2]. It keeps what it reads."""

    def __init__(self):
        self.examples = []

    async def predict(self, example, seed, group=""):
        self.examples.append(example)
        kind_of = dict(KINDS)
        if "1978" not in example.context:
            kind_of["1987"] = "unmentioned"
        spans = [
            replace(scored(example.response, Span(*found.span()), 0.9), kind=kind_of[found[0]])
            for found in re.finditer(r"1987|\[2\]|blue", example.response)
        ]
        return Judged.of(spans, spans)


def use_kinds_by_rule(monkeypatch):
    """Makes every model's name stand for one KindsByRule, and returns it."""
    predictor = KindsByRule()
    monkeypatch.setattr(kinds, "KINDS", [lambda spec: Recognised({}, lambda spec: predictor)])
    return predictor
