"""Finds quotes in a response: exactly, then ignoring case, spacing, typography and markup, then nearly."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache

import regex
from rapidfuzz import fuzz

from sopo.core.example import Span

NEAR_SIMILARITY = 85  # per cent
NEAR_LENGTHS = range(12, 1001)  # a shorter quote that is nearly right is a different fact
NEAR_TRIES = 100  # near matching is the slow step, and a degenerate answer has thousands of quotes
_SPARE_OCCURRENCES = 1000

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys('\u2018\u2019\u201a\u201b\u2032`"\u201c\u201d\u201e\u00ab\u00bb', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
)
_MARKUP = re.compile(
    r"\]\([^()\s]*+\)|</?[a-z]++ ?/?>|[`|\\\[\]]"
    r"|(?<=\S)[*_~]++|[*_~]++(?=\S)|^[ \t]*+(?:[#>]++|[-*+]|\d++[.)])(?= )",
    re.MULTILINE,
)
_IN_A_NUMBER = regex.compile(r"(?<=\d)(?=[.,:\u066b\uff0e]?\d)|(?<=\d[.,:\u066b\uff0e])(?=\d)")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\u30fc]")


class _Fit(IntEnum):
    """How cleanly an occurrence begins and ends, from best to worst."""

    WHOLE = 0
    IN_A_WORD = 1
    IN_A_NUMBER = 2


class Matching(IntEnum):
    """How loosely a quote may match. Each level tries those before it first."""

    EXACT = 1
    FOLDED = 2
    NEAR = 3


@dataclass(frozen=True)
class Located:
    """Where quotes stand in a response."""

    spans: tuple[Span, ...]  # in the order of the response
    unlocated: tuple[str, ...] = ()  # the quotes that were not found
    ambiguous: tuple[str, ...] = ()  # the quotes that occur more often than they were quoted


def locate(response: str, quotes: Iterable[str]) -> Located:
    """Finds the span of each quote in a response.

    A quote is looked for exactly, then ignoring case, spacing, typography and markup, and last as a near
    match. Whole words are preferred to parts of words. A quote given n times takes its first n occurrences.
    """
    return locate_by(response, quotes, Matching.NEAR)


def locate_by(response: str, quotes: Iterable[str], matching: Matching) -> Located:
    """Does the work of `locate`, but matches no more loosely than `matching` allows."""
    text = _Text(response)
    spans: set[Span] = set()
    unlocated, ambiguous = [], []
    near_tries = 0
    for quote, times in Counter(quotes).items():
        found = text.occurrences(quote, times + 1, matching)  # one more shows that the quote is ambiguous
        if not found and matching == Matching.NEAR and near_tries < NEAR_TRIES:
            near_tries += 1
            found = text.near(quote)
        spans.update(found[:times])
        if not found:
            unlocated += [quote] * times
        elif len(found) > times:
            ambiguous.append(quote)
    return Located(tuple(sorted(spans)), tuple(unlocated), tuple(ambiguous))


@lru_cache(maxsize=4096)
def _fold_character(character: str) -> str:
    return "".join(unicodedata.normalize("NFKD", character).casefold().translate(_TYPOGRAPHY).split())


def _fold(text: str) -> str:
    """Removes differences of case, spacing and typography."""
    return "".join(map(_fold_character, text))


def _blank_markup(text: str) -> str:
    """Replaces Markdown and HTML marks with spaces, so that the other characters keep their offsets."""
    return _MARKUP.sub(lambda mark: " " * len(mark[0]), text)


class _Text:
    """A response, with the simplified copies in which quotes are searched. Each is made on first use."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def folded(self) -> str:
        return _fold(self.text)

    @cached_property
    def origins(self) -> list[int]:
        """The offset in the original text of each folded character."""
        return [index for index, character in enumerate(self.text) for _ in _fold_character(character)]

    @cached_property
    def unmarked(self) -> "_Text":
        return _Text(_blank_markup(self.text))

    def occurrences(self, quote: str, most: int, matching: Matching) -> list[Span]:
        """Returns up to `most` occurrences, from the strictest search that has one outside a number."""
        if not quote.strip():
            return []
        fit, found = self._search(self.text, range(len(self.text)), quote, most)
        if fit < _Fit.IN_A_NUMBER or matching == Matching.EXACT:
            return found
        looser_searches = [(self, quote)]
        if any(character.isalnum() for character in quote):
            looser_searches.append((self.unmarked, _blank_markup(quote)))
        for text, needle in looser_searches:
            fit, looser = self._search(text.folded, text.origins, _fold(needle), most)
            if fit < _Fit.IN_A_NUMBER:
                return looser
            found = found or looser
        return found

    def near(self, quote: str) -> list[Span]:
        """Returns the one span that is most like the quote, or none if it is not alike enough."""
        needle = _fold(quote)
        if len(needle) not in NEAR_LENGTHS:
            return []
        if len(needle) >= len(self.folded):  # partial matching would look for the response in the quote
            similar = fuzz.ratio(needle, self.folded) >= NEAR_SIMILARITY
            return [Span(self.origins[0], self.origins[-1] + 1)] if similar else []
        match = fuzz.partial_ratio_alignment(needle, self.folded, score_cutoff=NEAR_SIMILARITY)
        if match is None:
            return []
        start, end = self.origins[match.dest_start], self.origins[match.dest_end - 1] + 1
        return [Span(self._word_edge(start), self._word_edge(end))]

    def _word_edge(self, offset: int) -> int:
        """Moves an offset to the edge of a word, if one is within two characters.

        A near match is as long as its quote, so a lost or added letter shifts its ends.
        """
        for shift in (0, -1, 1, -2, 2):
            if self._fit(offset + shift) == _Fit.WHOLE:
                return offset + shift
        return offset

    def _search(
        self, haystack: str, origins: Sequence[int], needle: str, most: int
    ) -> tuple[_Fit, list[Span]]:
        """Returns the best fit that any occurrence of `needle` has, and up to `most` that have it.

        `origins` gives the offset in the response of each character of `haystack`.
        """
        found: dict[_Fit, list[Span]] = {fit: [] for fit in _Fit}
        position = 0
        for _ in range(most + _SPARE_OCCURRENCES):
            position = haystack.find(needle, position)
            if position < 0 or not needle or len(found[_Fit.WHOLE]) == most:
                break
            span = Span(origins[position], origins[position + len(needle) - 1] + 1)
            fit = max(self._fit(span.start), self._fit(span.end))
            overlaps_last = found[fit] and span.start < found[fit][-1].end
            if fit == _Fit.WHOLE or not overlaps_last:
                found[fit].append(span)
            position += len(needle) if fit == _Fit.WHOLE else 1
        best = min((fit for fit in _Fit if found[fit]), default=_Fit.IN_A_NUMBER)
        return best, found[best][:most]

    def _fit(self, offset: int) -> _Fit:
        """Says whether an offset lies between words, inside a word or inside a number."""
        if not 0 < offset < len(self.text):
            return _Fit.WHOLE
        pair = self.text[offset - 1 : offset + 1]
        if pair.isnumeric() or _IN_A_NUMBER.match(self.text, offset):
            return _Fit.IN_A_NUMBER
        return _Fit.IN_A_WORD if pair.isalnum() and not _UNSPACED.search(pair) else _Fit.WHOLE
