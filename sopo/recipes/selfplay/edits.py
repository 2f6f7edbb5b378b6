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
    old: Span  # Its span in the original, which is empty for an insertion.
    new: Span  # Its span in the rewrite.
    text: str  # What replaces `old`: the new words, and for an insertion the gap beside them.
    offset: int = 0  # Where the new words start in `text`.


@dataclass(frozen=True)
class Difference:
    edits: list[Edit]  # A deletion is no edit, since it leaves nothing to quote.
    changed_share: float  # The share of the original's words that are gone, or of the rewrite's that are new.


def plain_word(word: str) -> str:
    return word.casefold().replace("’", "'")


def difference(original: str, rewrite: str) -> Difference:
    """Returns the edits that turn one text into the other. Case, spacing and punctuation are ignored."""
    old, new = list(WORD.finditer(original)), list(WORD.finditer(rewrite))
    if not (old and new):
        return Difference([], 1.0)
    numbers: dict[str, int] = {}  # Words are compared as numbers.
    before = [numbers.setdefault(plain_word(word[0]), len(numbers)) for word in old]
    after = [numbers.setdefault(plain_word(word[0]), len(numbers)) for word in new]
    starts = sentence_openings(rewrite)
    openings = {len(new), *(index for index, word in enumerate(new) if word.start() in starts)}

    # Each block is a run of words that both texts keep. An edit lies between the last block and this one.
    edits = []
    next_old = next_new = kept = last_size = 0
    for block in Indel.opcodes(before, after).as_matching_blocks():
        adds_words, drops_words = block.b > next_new, block.a > next_old
        shift = 0
        if adds_words and drops_words:
            old_span = Span(old[next_old].start(), old[block.a - 1].end())
            new_span = Span(new[next_new].start(), new[block.b - 1].end())
            edits.append(Edit(old_span, new_span, rewrite[slice(*new_span)]))
        elif adds_words:
            # One kept word must stay between this edit and each neighbour.
            follows_an_edit = last_size < next_new
            room_before = max(last_size - 1, 0) if follows_an_edit else last_size
            shift = _slide(after, next_new, block.b, range(-room_before, max(block.size, 1)), openings)
            first, end = next_new + shift, block.b + shift
            new_span = Span(new[first].start(), new[end - 1].end())
            gap_start = new[first - 1].end() if first else 0
            edits.append(_insertion(old, next_old + shift, gap_start, new_span, rewrite, new[end:]))
        next_old = block.a + block.size
        next_new = block.b + block.size
        kept += block.size
        last_size = block.size - max(shift, 0)
    return Difference(edits, 1 - kept / max(len(old), len(new)))


def sentence_openings(text: str) -> set[int]:
    """Returns the offset at which each sentence's first word starts."""
    first_words = [WORD.search(text, start, end) for start, end in sentence_spans(text)]
    return {word.start() for word in first_words if word}


def _slide(words: list[int], first: int, end: int, room: range, openings: set[int]) -> int:
    """Returns by how many words to move an insertion so that it is a whole sentence, or else 0.

    A new sentence that opens like its neighbour fits in several places.
    """
    rest = words[:first] + words[end:]
    for shift in sorted(room, key=abs):
        if {first + shift, end + shift} <= openings and words[: first + shift] + words[end + shift :] == rest:
            return shift
    return 0


def _insertion(
    old: list[re.Match[str]], index: int, after: int, span: Span, rewrite: str, following: list[re.Match[str]]
) -> Edit:
    """Returns the edit that inserts words before the original's word `index`, spaced as in the rewrite."""
    words, lead = rewrite[slice(*span)], rewrite[after : span.start]
    trail = rewrite[span.end : following[0].start()] if following else ""
    gap = old[0].string[old[index - 1].end() : old[index].start()] if 0 < index < len(old) else None
    if index == 0 or gap == lead:
        return Edit(Span(old[index].start(), old[index].start()), span, words + trail)
    return Edit(Span(old[index - 1].end(), old[index - 1].end()), span, lead + words, len(lead))


def apply(original: str, edits: Sequence[Edit]) -> tuple[str, tuple[Span, ...]]:
    """Returns the original with only these edits, and the spans of their new words."""
    text, spans, position = "", [], 0
    for edit in edits:
        text += original[position : edit.old.start]
        start = len(text) + edit.offset
        spans.append(Span(start, start + edit.new.end - edit.new.start))
        text, position = text + edit.text, edit.old.end
    return text + original[position:], tuple(spans)
