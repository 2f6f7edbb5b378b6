"""Citations such as [2], and the claims and passages that they join."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sopo.core.example import Span
from sopo.core.verdicts import judged_spans

_ONE = r"\[[1-9]\d?(?:(?:, ?|[-\u2013])[1-9]\d?)*\]"  # [1], [1, 2] or [1-3]
_MARK = re.compile(rf"(?<!\]){_ONE}(?:(?:[,;\u2013-]? ?|,? and ){_ONE})*+(?!\()")  # but no Markdown link
_NUMBERS = re.compile(r"(\d+)(?:\]?[-\u2013]\[?(\d+))?")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_INDEX = re.compile(r"(?<=\w)\[\d+\](?= *[a-z=+*]|\.\w)")  # as in "items[3] holds"
_LABELLED_LINE = re.compile(r"^\[(\d{1,2})\]:?\s", re.MULTILINE)
_OWN_LABEL = re.compile(r"\W{0,3}(?:source|document|doc|passage|id)\W{1,4}(\d{1,2})\b", re.IGNORECASE)
# After one of these, brackets hold values, or name a source whose claim is yet to come.
_NO_CLAIM_YET = re.compile(
    r"(?:[:=]|\b(?:list|array|range|interval|vector|returns?|is|are|to|in|per|see|source|passage|document)s?)$",
    re.IGNORECASE,
)
_FEWEST_WORDS = 2  # in a claim


@dataclass(frozen=True)
class Citation:
    mark: Span
    claim: Span  # the text of its sentence that stands before it, back to any earlier citation
    numbers: frozenset[int]


def passages_by_number(passages: Sequence[str]) -> dict[int, str]:
    """Numbers the passages by their own labels, such as [3] or "Source 3", and otherwise from 1."""
    before, *pieces = _LABELLED_LINE.split("\n".join(passages))
    numbers = [int(number) for number in pieces[::2]]
    if numbers and not before.strip() and len(set(numbers)) == len(numbers):
        return dict(zip(numbers, pieces[1::2], strict=True))
    labelled = {int(label[1]): text for text in passages if (label := _OWN_LABEL.match(text))}
    return labelled if len(labelled) == len(passages) else dict(enumerate(passages, 1))


def is_citation(text: str) -> bool:
    return _MARK.fullmatch(text) is not None


def citations_of(response: str, passages: Mapping[int, str]) -> list[Citation]:
    """Returns the citations that follow a claim. There are none unless there are several passages to cite."""
    counts_from_zero = "[0]" in response and 0 not in passages
    if len(passages) < 2 or "[" not in response or counts_from_zero:
        return []
    prose = _blanked(_INDEX, _blanked(_CODE, response))
    sentences = judged_spans(_blanked(_MARK, prose))
    starts = [sentence.start for sentence in sentences]
    # The context's own footnotes may simply have been copied. A passage's label stands at its start.
    footnotes = {found[0] for text in passages.values() for found in _MARK.finditer(text, 12)}
    citations = []
    previous_end = 0
    for mark in _MARK.finditer(prose):
        number = bisect_left(starts, mark.start()) - 1
        if number < 0 or mark[0] in footnotes:
            continue
        sentence = sentences[number]
        claim = Span(max(sentence.start, previous_end), min(sentence.end, mark.start()))
        previous_end = mark.end()
        words = response[claim.start : claim.end].split()
        is_on_its_line = "\n" not in response[claim.end : mark.start()]
        if is_on_its_line and len(words) >= _FEWEST_WORDS and not _NO_CLAIM_YET.search(words[-1]):
            citations.append(Citation(Span(*mark.span()), claim, frozenset(_numbers(mark[0]))))
    return citations


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Replaces each match with spaces, so that the offsets stay."""
    return pattern.sub(lambda found: " " * len(found[0]), text)


def _numbers(mark: str) -> Iterator[int]:
    for first, last in _NUMBERS.findall(mark):
        yield from range(int(first), max(int(first), int(last or first)) + 1)
