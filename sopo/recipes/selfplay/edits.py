"""The difference between a response and its rewrite, in words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Indel

from sopo.core.example import Span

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
    sides = (
        [numbers.setdefault(plain_word(word[0]), len(numbers)) for word in words] for words in (old, new)
    )
    edits, i, j, kept = [], 0, 0, 0
    for block in Indel.opcodes(*sides).as_matching_blocks():
        if block.b > j:
            span = Span(new[j].start(), new[block.b - 1].end())
            if block.a > i:
                edits.append(Edit(Span(old[i].start(), old[block.a - 1].end()), span, rewrite[slice(*span)]))
            else:
                edits.append(_insertion(old, i, new[j - 1].end() if j else 0, span, rewrite, new[block.b :]))
        i, j, kept = block.a + block.size, block.b + block.size, kept + block.size
    return Difference(edits, 1 - kept / max(len(old), len(new)))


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
