"""A tagger's training rows: a label for each token of a response."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sopo.core.chat import TooLong
from sopo.core.citations import is_citation
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.span_kinds import SUPPORTED, labelled_spans
from sopo.core.verdicts import judged_spans
from sopo.models.predictors.reader_input import ReaderInput, readable_passages
from sopo.models.predictors.tag_input import Pass, TagInput
from sopo.rl.packing import TrainingRow, tagged_row


def tagged_rows(example: Example, tag_input: TagInput, shares: bool, origin: str) -> Iterator[TrainingRow]:
    """Yields an example's row. One that exceeds the window gets a row for each window that teaches it."""
    try:
        for passes in tag_input.parts(example):
            for window, tokens in _closest_windows(example.response, passes).items():
                places = list(passes[window].places.items())
                labels = {places[n][0]: _is_unsupported(example, places[n][1]) for n in tokens}
                # Responses of other lengths cut a context elsewhere, so only a whole one is shared.
                yield tagged_row(passes[window].ids, labels, shares and len(passes) == 1)
    except TooLong as error:
        raise InputError(f"{origin}, id {example.id}: {error}") from None


def reader_rows(example: Example, reader_input: ReaderInput) -> Iterator[TrainingRow]:
    """Yields a row for each part of an example's response, in which an unsupported token has its kind."""
    # A wrong citation is found by a second reading, and the first cannot learn it.
    gold = [
        (span, label)
        for span, label in labelled_spans(example)
        if not is_citation(example.response[span.start : span.end])
    ]

    def label_of(token: Span) -> int:
        return next((label for span, label in gold if _touches(example.response, token, span)), SUPPORTED)

    for each in reader_input.passes(example, readable_passages(example)):
        labels = {index: label_of(token) for index, token in each.places.items()}
        yield tagged_row(each.ids, labels, shares_opening=True)


def _closest_windows(response: str, passes: Sequence[Pass]) -> dict[int, list[int]]:
    """Returns for each window of the context the numbers of the response's tokens that are learnt with it.

    Labels do not say where the support is. So a sentence goes with the window that has most of its pairs of
    tokens, and is never called supported beside a window that says nothing of it.
    """
    first = passes[0]
    if not first.places:
        return {}
    if len(passes) == 1:
        return {0: list(range(len(first.places)))}
    ids = [first.ids[index] for index in first.places]
    starts = [span.start for span in judged_spans(response)]
    sentences: dict[int, list[int]] = {}
    for number, span in enumerate(first.places.values()):
        sentences.setdefault(bisect_left(starts, span.end), []).append(number)
    contexts = [set(pairwise(each.ids[: min(each.places)])) for each in passes]
    chosen: dict[int, list[int]] = {}
    for tokens in sentences.values():
        pairs = set(pairwise(ids[number] for number in tokens))
        shared = [len(pairs & context) for context in contexts]
        chosen.setdefault(shared.index(max(shared)), []).extend(tokens)
    return chosen


def _is_unsupported(example: Example, token: Span) -> bool:
    return any(_touches(example.response, token, span) for span in example.spans)


def _touches(response: str, token: Span, span: Span) -> bool:
    """Tells whether a token overlaps a span. A space that opens the token does not count."""
    start, end = token
    word = response[start:end].lstrip()
    if word:
        start = end - len(word)
    return span.start < end and start < span.end
