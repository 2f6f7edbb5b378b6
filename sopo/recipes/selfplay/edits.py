"""The difference between a response and its rewrite, in words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Indel

from sopo.core.example import Span
from sopo.core.sentences import sentence_spans

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: a character is a word
_LETTERS = rf"[^\W{_UNSPACED}]+"
WORD = re.compile(rf"(?:(?<!\S)-(?=\d))?{_LETTERS}(?:(?:['’]|(?<=\d)[.,:](?=\d)){_LETTERS})*|[{_UNSPACED}]")


@dataclass(frozen=True)
class Edit:
    old: Span  # in the original; empty for an insertion
    new: Span  # in the rewrite
    text: str  # takes the place of `old`: the new words, and for an insertion the gap beside them
    offset: int = 0  # of the new words in `text`


@dataclass(frozen=True)
class Difference:
    edits: list[Edit]  # none for a deletion, which leaves nothing to quote
    changed_share: float  # of the original's words that are gone, or of the rewrite's that are new


def plain_word(word: str) -> str:
    return word.casefold().replace("’", "'")


def difference(original: str, rewrite: str) -> Difference:
    """Case, spacing and punctuation make none."""
    old, new = list(WORD.finditer(original)), list(WORD.finditer(rewrite))
    if not (old and new):
        return Difference([], 1.0)
    numbers: dict[str, int] = {}
    before, after = (
        [numbers.setdefault(plain_word(word[0]), len(numbers)) for word in words] for words in (old, new)
    )
    starts = sentence_openings(rewrite)
    openings = {len(new), *(index for index, word in enumerate(new) if word.start() in starts)}
    edits, i, j, kept, last_size = [], 0, 0, 0, 0
    for block in Indel.opcodes(before, after).as_matching_blocks():
        shift = 0
        if block.b > j and block.a > i:
            span = Span(new[j].start(), new[block.b - 1].end())
            edits.append(Edit(Span(old[i].start(), old[block.a - 1].end()), span, rewrite[slice(*span)]))
        elif block.b > j:
            # One kept word must stay between this edit and each neighbour.
            room = range(-max(last_size - (last_size < j), 0), max(block.size, 1))
            shift = _slide(after, j, block.b, room, openings)
            first, end = j + shift, block.b + shift
            span, gap_start = (
                Span(new[first].start(), new[end - 1].end()),
                new[first - 1].end() if first else 0,
            )
            edits.append(_insertion(old, i + shift, gap_start, span, rewrite, new[end:]))
        i, j, kept = block.a + block.size, block.b + block.size, kept + block.size
        last_size = block.size - max(shift, 0)
    return Difference(edits, 1 - kept / max(len(old), len(new)))


def sentence_openings(text: str) -> set[int]:
    """Where each sentence's first word starts."""
    return {word.start() for each in sentence_spans(text) if (word := WORD.search(text, *each))}


def _slide(words: list[int], first: int, end: int, room: range, openings: set[int]) -> int:
    """A new sentence that opens like its neighbour fits in several places; prefers a whole sentence."""
    rest = words[:first] + words[end:]
    for shift in sorted(room, key=abs):
        if {first + shift, end + shift} <= openings and words[: first + shift] + words[end + shift :] == rest:
            return shift
    return 0


def _insertion(
    old: list[re.Match[str]], index: int, after: int, span: Span, rewrite: str, following: list[re.Match[str]]
) -> Edit:
    """Before the original's word `index`, whose gap stays on the same side as in the rewrite."""
    words, lead = rewrite[slice(*span)], rewrite[after : span.start]
    trail = rewrite[span.end : following[0].start()] if following else ""
    gap = old[0].string[old[index - 1].end() : old[index].start()] if 0 < index < len(old) else None
    if index == 0 or gap == lead:
        return Edit(Span(old[index].start(), old[index].start()), span, words + trail)
    return Edit(Span(old[index - 1].end(), old[index - 1].end()), span, lead + words, len(lead))


def apply(original: str, edits: Sequence[Edit]) -> tuple[str, tuple[Span, ...]]:
    """The original with only these edits, and where their new words stand."""
    text, spans, position = "", [], 0
    for edit in edits:
        text += original[position : edit.old.start]
        start = len(text) + edit.offset
        spans.append(Span(start, start + edit.new.end - edit.new.start))
        text, position = text + edit.text, edit.old.end
    return text + original[position:], tuple(spans)
