"""Gives each span the sentence of the context that is closest to it."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from functools import cache

from sopo.core.closest import LineIndex, lines_of
from sopo.core.concurrency import result_of, start_on
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.verdicts import judged_spans

_QUICK = 10_000  # a row of this many characters is searched in milliseconds


async def with_evidence(example: Example, found: Detection) -> Detection:
    """Return the verdict with the evidence of each span filled in."""
    if not found.spans:
        return found
    if len(example.shown) <= _QUICK:
        return await _search(example, found)
    # A long row is searched on another thread, so that it does not stall the rows that share this loop.
    return await result_of(start_on("evidence", _search(example, found)))


async def _search(example: Example, found: Detection) -> Detection:
    """Search by the sentences around each span, since a wrong date shares no word with the right one."""
    index = LineIndex(lines_of(example.context))
    sentences = judged_spans(example.response)
    starts = [sentence.start for sentence in sentences]
    ends = [sentence.end for sentence in sentences]

    @cache
    def closest(first: int, last: int) -> str | None:
        return index.closest(example.response[starts[first] : ends[last]])

    spans = []
    for span in found.spans:
        first = bisect_right(ends, span.start)
        last = bisect_left(starts, span.end) - 1
        spans.append(replace(span, evidence=closest(first, last) if first <= last else None))
    return replace(found, spans=tuple(spans))
