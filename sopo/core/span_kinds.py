"""The kinds of unsupported text, which are a reader's labels."""

from typing import Literal

from sopo.core.example import Example, Span

SpanKind = Literal["contradicted", "unmentioned", "citation"]
KIND_IN_WORDS: dict[SpanKind, str] = {  # as terminals, sheets and pages show it
    "contradicted": "contradicted by the context",
    "unmentioned": "not mentioned in the context",
    "citation": "cites the wrong passage",
}

READER_LABELS = ("supported", "unmentioned", "contradicted")
SUPPORTED, UNMENTIONED, CONTRADICTED = range(3)
EITHER_KIND = 3  # the training label of unsupported text whose kind is not known

# The last word of each of RAGTruth's four label types, and a reader's own names.
_LABEL_OF_WORD = {
    "conflict": CONTRADICTED,
    "contradicted": CONTRADICTED,
    "info": UNMENTIONED,
    "unmentioned": UNMENTIONED,
}


def labelled_spans(example: Example) -> list[tuple[Span, int]]:
    """Returns each gold span with its label. The column `label_types` names the kinds in reading order."""
    spans = sorted(example.spans)
    names = example.columns.get("label_types")
    if not isinstance(names, list) or len(names) != len(spans):
        return [(span, EITHER_KIND) for span in spans]
    last_words = [str(name).lower().rpartition(" ")[2] for name in names]
    return [
        (span, _LABEL_OF_WORD.get(word, EITHER_KIND)) for span, word in zip(spans, last_words, strict=True)
    ]
