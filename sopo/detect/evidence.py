"""Finds the sentence of the context that is closest to a span, by the rare words that they share."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import regex

from sopo.core.concurrency import result_of, start_on
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.verdicts import judged_spans

_LONGEST = 400  # characters; a JSON record is one long sentence
_COMMON = 200  # a word in more sentences than this tells little, and would make the search quadratic
_STEM = 5
_QUICK = 10_000  # characters of a row that are searched in milliseconds
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"(?V1)(?=({_UNSPACED}{{2}})).|([\w--_--{_UNSPACED}]+)")  # there, pairs of letters
_PIECE = regex.compile(rf"(?=\S)(?:.{{1,{_LONGEST}}}(?:$|,(?= ))|.{{1,{_LONGEST}}}(?= )|.{{{_LONGEST}}})")


async def with_evidence(example: Example, found: Detection) -> Detection:
    """A long row is searched on another thread, so that it does not stall the rows that share this loop."""
    if not found.spans:
        return found
    search = _search(example, found)
    return await (search if len(example.shown) <= _QUICK else result_of(start_on("evidence", search)))


async def _search(example: Example, found: Detection) -> Detection:
    """A wrong date shares nothing with the right one, so the search takes the sentence around the span."""
    index, sentences = _Index(example.context), judged_spans(example.response)
    starts, ends = [each.start for each in sentences], [each.end for each in sentences]

    @cache
    def closest(first: int, stop: int) -> str | None:
        return index.closest(example.response[starts[first] : ends[stop - 1]]) if first < stop else None

    spans = (
        replace(span, evidence=closest(bisect_right(ends, span.start), bisect_left(starts, span.end)))
        for span in found.spans
    )
    return replace(found, spans=tuple(spans))


class _Index:
    def __init__(self, context: str) -> None:
        self._sentences = list(dict.fromkeys(_pieces(context)))
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, sentence in enumerate(self._sentences):
            for word in _words(sentence):
                self._holders[word].append(number)

    def closest(self, text: str) -> str | None:
        weights: Counter[int] = Counter()
        for word in _words(text):
            if 0 < len(holders := self._holders.get(word, [])) <= _COMMON:
                rarity = math.log(1 + len(self._sentences) / len(holders))
                weights.update(dict.fromkeys(holders, round(1000 * rarity**2)))
        return self._sentences[max(sorted(weights), key=weights.__getitem__)] if weights else None


def _pieces(context: str) -> Iterator[str]:
    for start, end in judged_spans(context):
        yield from _PIECE.findall(context[start:end])


def _words(text: str) -> set[str]:
    return {pair or word[:_STEM] for pair, word in _WORD.findall(text.casefold())}
