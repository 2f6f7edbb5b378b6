"""Citations such as [2], and the claims and passages that they join."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sopo.core.example import Span
from sopo.core.verdicts import judged_spans

_ONE = r"\[[1-9]\d?(?:, ?[1-9]\d?)*\]"
_MARK = re.compile(rf"{_ONE}(?:,? ?{_ONE})*(?!\()")  # [1], [1, 2] or [1][2], but no Markdown link
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_LABEL = re.compile(r"^\[(\d+)\]:?\s", re.MULTILINE)
_FEWEST_WORDS = 3  # in a claim; "According to [1]" and "Sources: [1]" cite nothing yet


@dataclass(frozen=True)
class Citation:
    mark: Span
    claim: Span  # the text of its sentence that stands before it, back to any earlier citation
    numbers: frozenset[int]


def passages_by_number(passages: Sequence[str]) -> dict[int, str]:
    """Numbers the passages by their own labels, such as [3], if they have them, and otherwise from 1."""
    before, *pieces = _LABEL.split("\n".join(passages))
    numbers = [int(number) for number in pieces[::2]]
    if numbers and not before.strip() and len(set(numbers)) == len(numbers):
        return dict(zip(numbers, pieces[1::2], strict=True))
    return dict(enumerate(passages, 1))


def citations_of(response: str, passages: Mapping[int, str]) -> list[Citation]:
    """Returns the response's citations. There are none unless there are several passages to cite."""
    if len(passages) < 2 or "[" not in response:
        return []
    prose = _CODE.sub(lambda code: " " * len(code[0]), response)
    unmarked = _MARK.sub(lambda mark: " " * len(mark[0]), prose)
    sentences = judged_spans(unmarked)
    starts = [sentence.start for sentence in sentences]
    footnotes = {found[0] for text in passages.values() for found in _MARK.finditer(text)}
    citations = []
    previous_end = 0
    for mark in _MARK.finditer(prose):
        number = bisect_left(starts, mark.start()) - 1
        if number < 0 or mark[0] in footnotes:  # the context's own marks may simply have been copied
            continue
        sentence = sentences[number]
        claim = Span(max(sentence.start, previous_end), min(sentence.end, mark.start()))
        previous_end = mark.end()
        is_on_its_line = "\n" not in response[claim.end : mark.start()]
        if is_on_its_line and len(response[claim.start : claim.end].split()) >= _FEWEST_WORDS:
            numbers = frozenset(map(int, re.findall(r"\d+", mark[0])))
            citations.append(Citation(Span(*mark.span()), claim, numbers))
    return citations
