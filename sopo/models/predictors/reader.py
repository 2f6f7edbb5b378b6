"""A reader as a detector. The default detector is one.

The model scores each word of the response. Rules then clear the sentences that assert nothing or that copy
the context, and each cited claim is read again against only the passages that it cites.
"""

from bisect import bisect_right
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
from sopo.core.reasoning import answer_start
from sopo.core.records import in_words
from sopo.core.span_kinds import CONTRADICTED, SUPPORTED, UNMENTIONED
from sopo.core.verdicts import judged_spans
from sopo.engines.encoding import Runner
from sopo.models.batcher import Batcher
from sopo.models.lanes import Lanes
from sopo.models.predictors.reader_input import ReaderInput, readable_passages
from sopo.models.predictors.tag_input import passages_of
from sopo.models.predictors.words import UNREAD, at_threshold, scored_words
from sopo.rl.packing import TrainingRow, tagged_row

_REACH = 0.25  # a span reaches over the neighbouring words that have at least this probability
_CITATIONS_AT_ONCE = 8


class Reader:
    """Flags the words that the context contradicts or does not mention, and citations of a wrong passage."""

    def __init__(self, reader_input: ReaderInput, encoder: Runner, threshold: float) -> None:
        self._input = reader_input
        self._threshold = threshold
        batch_rows = 48 if encoder.is_on_gpu else 6
        # A pack has no padding, so rows of any length go together.
        batches = Batcher[TrainingRow, list[list[float]]](
            encoder.distributions, length=lambda _: 1, most_rows=lambda _: batch_rows
        )
        self._run = batches if encoder.takes_batches else Lanes(encoder.distributions)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response = example.response
        claims = assertion_spans(response, keeps_asides=example.reads_asides)
        copied = set(copied_spans(response, passages_of(example.context)))
        claims = [span for span in claims if span not in copied]
        if claims:
            wanted = f"{example.question or ''}\n{response}"
            words = await self._read(example, related_passages(readable_passages(example), wanted))
            if not words:
                return failed("input", "the reader's vocabulary has none of the response's characters")
            words = _only_within(claims, response, await self._with_citations(example, words))
        else:
            words = list(scored_words(response, [0.0] * len(response)))
        return at_threshold(Judged.of((), list(_spread(words))), self._threshold, response)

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

    async def _with_citations(self, example: Example, words: list[DetectedSpan]) -> list[DetectedSpan]:
        """Return the words with each citation as one word, scored by whether it points at the support."""
        numbered = passages_by_number(
            passages_of(example.context) if example.citable is None else example.citable
        )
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
                cited = await self._read(
                    claim, [in_words(numbered[number]) for number in sorted(citation.numbers)]
                )
                # What no passage supports is flagged in the claim itself, and is no fault of the citation.
                score = max([0.0, *(word.agreement - doubts[start + word.start] for word in cited)])
            return replace(scored(example.response, citation.mark, score), kind="citation")

        marks = await map_at_once(judge, citations, _CITATIONS_AT_ONCE)
        in_marks = {offset for mark in marks for offset in range(mark.start, mark.end)}
        others = [word for word in words if word.start not in in_marks]
        return sorted([*others, *marks], key=lambda word: word.start)


def _only_within(claims: Sequence[Span], response: str, words: Sequence[DetectedSpan]) -> list[DetectedSpan]:
    """Clear the words outside the claims. A claim's list mark and citations count as part of it."""
    reasoning = answer_start(response)
    answer = judged_spans(response[reasoning:])
    sentences = [Span(0, reasoning), *(Span(reasoning + start, reasoning + end) for start, end in answer)]
    ends = [sentence.end for sentence in sentences]
    claimed = set(claims)
    kept = []
    for word in words:
        # A list mark belongs to the sentence after it, and a citation to the one before.
        offset = word.start - 2 if word.kind == "citation" else word.start
        sentence = sentences[min(bisect_right(ends, offset), len(sentences) - 1)]
        kept.append(word if sentence in claimed else replace(word, agreement=0.0, score=0.0))
    return kept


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
