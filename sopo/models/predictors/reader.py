"""A reader as a detector. The default detector is one.

The model scores each word of the response. Rules then clear the sentences that assert nothing or that copy
the context, and each cited claim is read again against only the passages that it cites.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sopo.core.assertions import assertion_spans
from sopo.core.citations import Citation, citations_of, passages_by_number
from sopo.core.closest import related_passages
from sopo.core.concurrency import map_at_once
from sopo.core.copies import copied_spans
from sopo.core.detection import DetectedSpan, Detection, Judged, failed, scored
from sopo.core.example import Example, Span
from sopo.core.span_kinds import CONTRADICTED, SUPPORTED, UNMENTIONED
from sopo.engines.devices import has_gpu
from sopo.engines.encoder import Encoder
from sopo.models.batcher import Batcher
from sopo.models.predictors.reader_input import ReaderInput
from sopo.models.predictors.tag_input import passages_of
from sopo.models.predictors.words import UNREAD, at_threshold, scored_words
from sopo.rl.packing import TrainingRow, tagged_row

_REACH = 0.2  # a span reaches over the neighbouring words that have at least this probability
_CITATIONS_AT_ONCE = 8


class Reader:
    """Flags the words that the context contradicts or does not mention, and citations of a wrong passage."""

    def __init__(self, reader_input: ReaderInput, encoder: Encoder, threshold: float) -> None:
        self._input = reader_input
        self._threshold = threshold
        batch_rows = 48 if has_gpu() else 6
        # A pack has no padding, so rows of any length go together.
        self._run = Batcher[TrainingRow, list[list[float]]](
            encoder.distributions, length=lambda _: 1, most_rows=lambda _: batch_rows
        )

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        passages = passages_of(example.context)
        copied = copied_spans(example.response, passages)
        claims = [span for span in assertion_spans(example.response) if span not in copied]
        if not claims:
            words = list(scored_words(example.response, [0.0] * len(example.response)))
        else:
            wanted = f"{example.question or ''}\n{example.response}"
            words = await self._read(example, related_passages(passages, wanted))
            if not words:
                return failed("input", "the reader's vocabulary has none of the response's characters")
            words = _only_within(claims, words)
        words = await self._with_citations(example, passages, words)
        return at_threshold(Judged.of((), list(_spread(words))), self._threshold, example.response)

    async def _read(self, example: Example, passages: Sequence[str]) -> list[DetectedSpan]:
        """Return each word of the response, with the probability that the passages do not support it."""
        passes = list(self._input.passes(example, passages))
        rows = [tagged_row(each.ids, dict.fromkeys(each.places, 0), shares_opening=True) for each in passes]
        doubts = [UNREAD] * len(example.response)
        is_contradicted = [False] * len(example.response)
        for each, distributions in zip(passes, await self._run(rows), strict=True):
            for (start, end), labels in zip(each.places.values(), distributions, strict=True):
                for offset in range(start, end):  # one character may be several tokens
                    doubts[offset] = max(doubts[offset], 1 - labels[SUPPORTED])
                    is_contradicted[offset] = labels[CONTRADICTED] > labels[UNMENTIONED]
        words = []
        for word in scored_words(example.response, doubts):
            worst = max(range(word.start, word.end), key=doubts.__getitem__)
            words.append(replace(word, kind="contradicted" if is_contradicted[worst] else "unmentioned"))
        return words

    async def _with_citations(
        self, example: Example, passages: Sequence[str], words: list[DetectedSpan]
    ) -> list[DetectedSpan]:
        """Return the words with each citation as one word, scored by whether it points at the support."""
        numbered = passages_by_number(passages)
        citations = citations_of(example.response, numbered)
        if not citations:
            return words
        doubts = [0.0] * len(example.response)
        for word in words:
            doubts[word.start] = word.agreement

        async def judge(citation: Citation) -> DetectedSpan:
            start, end = citation.claim
            if not citation.numbers <= numbered.keys():
                score = 1.0
            elif citation.numbers == numbered.keys():
                score = 0.0
            else:
                claim = replace(example, response=example.response[start:end])
                cited = await self._read(claim, [numbered[number] for number in sorted(citation.numbers)])
                # What no passage supports is flagged in the claim itself, and is no fault of the citation.
                score = max([0.0, *(word.agreement - doubts[start + word.start] for word in cited)])
            return replace(scored(example.response, citation.mark, score), kind="citation")

        marks = await map_at_once(judge, citations, _CITATIONS_AT_ONCE)
        in_marks = {offset for mark in marks for offset in range(mark.start, mark.end)}
        others = [word for word in words if word.start not in in_marks]
        return sorted([*others, *marks], key=lambda word: word.start)


def _only_within(claims: Sequence[Span], words: Sequence[DetectedSpan]) -> list[DetectedSpan]:
    """Clear the words outside the claims."""
    inside = {offset for start, end in claims for offset in range(start, end)}
    return [word if word.start in inside else replace(word, agreement=0.0, score=0.0) for word in words]


def _spread(words: Sequence[DetectedSpan]) -> Iterator[DetectedSpan]:
    """Give every word in a run of doubtful words the score and the kind of the most doubtful one.

    The threshold then decides whether there is an error, and the lower `_REACH` how far it extends.
    """
    for is_doubtful, group in groupby(
        words, lambda word: word.agreement >= _REACH and word.kind != "citation"
    ):
        run = list(group)
        if is_doubtful:
            peak = max(run, key=lambda word: word.agreement)
            run = [replace(word, agreement=peak.agreement, score=peak.score, kind=peak.kind) for word in run]
        yield from run
