"""The word-overlap rule, for English."""

import re

from sopo.core.example import Example, Span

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
STOP_WORDS = frozenset(_COMMON.split())


def new_sentences(example: Example) -> list[Span]:
    """Returns the sentences most of whose content words are in neither the context nor the question."""
    known = set(content_stems(f"{example.context} {example.question or ''}"))
    spans = []
    for sentence in _SENTENCE.finditer(example.response):
        stems = content_stems(sentence[0])
        if sum(stem not in known for stem in stems) >= max(_LEAST_WORDS, _LEAST_SHARE * len(stems)):
            spans.append(Span(*sentence.span()))
    return spans


def content_stems(text: str) -> list[str]:
    """Returns the first letters of each word or number that is not one of the commonest words."""
    return [word[:_STEM] for word in re.findall(r"[a-z]+|\d+", text.lower()) if word not in STOP_WORDS]
