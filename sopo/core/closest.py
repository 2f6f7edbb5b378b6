"""Finds the lines of a context that are closest to a sentence, by the rare words that they share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import regex

from sopo.core.overlap import STOP_WORDS
from sopo.core.verdicts import judged_spans

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

_LONGEST = 400  # characters; a JSON record is one long sentence
_COMMON = 200  # a word in more lines than this tells little, and would make the search quadratic
_STEM = 5
_RIVALS = 3  # At most this many lines count as the closest.
_RIVALS_SHARE = 0.7  # Each of them needs this share of the best weight.
_FURTHER = 3  # lines that may add what the closest lacks
_WORD = regex.compile(rf"(?V1)(?=({UNSPACED}{{2}})).|([\w--_--{UNSPACED}]+)")  # there, pairs of letters
_PIECE = regex.compile(rf"(?=\S)(?:.{{1,{_LONGEST}}}(?:$|,(?= ))|.{{1,{_LONGEST}}}(?= )|.{{{_LONGEST}}})")


def lines_of(context: str) -> Iterator[str]:
    """Yields the context's sentences, with the long ones cut into pieces."""
    for start, end in judged_spans(context):
        yield from _PIECE.findall(context[start:end])


class LineIndex:
    """An index of lines by their words."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = list(dict.fromkeys(lines))
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(self.lines):
            for word in _words(line):
                self._holders[word].append(number)

    def closest(self, text: str) -> str | None:
        ranked = self._ranked(_words(text))
        return self.lines[ranked[0][0]] if ranked else None

    def sources(self, sentence: str) -> list[int]:
        """Returns the numbers of the lines that could support a sentence, closest first.

        They are the closest line and its near rivals, and those that hold more of the sentence's words.
        """
        wanted = _words(sentence, without=STOP_WORDS)
        ranked = self._ranked(wanted)
        if not ranked:
            return []
        best, best_weight = ranked[0]
        found = [number for number, weight in ranked[:_RIVALS] if weight >= _RIVALS_SHARE * best_weight]
        for _ in range(_FURTHER):
            wanted -= _words(self.lines[best])
            ranked = self._ranked(wanted)
            if not ranked:
                break
            best = ranked[0][0]
            shared = len(wanted & _words(self.lines[best]))
            if shared == 1 and len(wanted) > 2:  # one word of several is there by chance
                break
            found.append(best)
        return list(dict.fromkeys(found))

    def _ranked(self, words: set[str]) -> list[tuple[int, int]]:
        """Returns the number and weight of each line that holds any of the words, heaviest first."""
        weights: Counter[int] = Counter()
        for word in words:
            holders = self._holders.get(word, [])
            if 0 < len(holders) <= _COMMON:
                rarity = math.log(1 + len(self.lines) / len(holders))
                weights.update(dict.fromkeys(holders, round(1000 * rarity**2)))
        return sorted(weights.items(), key=lambda each: (-each[1], each[0]))


def _words(text: str, without: frozenset[str] = frozenset()) -> set[str]:
    return {pair or word[:_STEM] for pair, word in _WORD.findall(text.casefold()) if word not in without}
