"""Gives each span the sentence of the context that is closest to it."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from functools import cache

from sopo.core.closest import LineIndex, lines_of
from sopo.core.concurrency import result_of, start_on
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.verdicts import judged_spans

_QUICK = 10_000  # characters of a row that are searched in milliseconds


async def with_evidence(example: Example, found: Detection) -> Detection:
    """A long row is searched on another thread, so that it does not stall the rows that share this loop."""
    if not found.spans:
        return found
    search = _search(example, found)
    return await (search if len(example.shown) <= _QUICK else result_of(start_on("evidence", search)))


async def _search(example: Example, found: Detection) -> Detection:
    """A wrong date shares nothing with the right one, so the search takes the sentence around the span."""
    index, sentences = LineIndex(lines_of(example.context)), judged_spans(example.response)
    starts, ends = [each.start for each in sentences], [each.end for each in sentences]

    @cache
    def closest(first: int, stop: int) -> str | None:
        return index.closest(example.response[starts[first] : ends[stop - 1]]) if first < stop else None

    spans = (
        replace(span, evidence=closest(bisect_right(ends, span.start), bisect_left(starts, span.end)))
        for span in found.spans
    )
    return replace(found, spans=tuple(spans))
