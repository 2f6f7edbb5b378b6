"""Finds the lines of a context that are closest to a sentence, by the rare words that they share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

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
_CHANCE_SHARE = 0.07  # of a passage's words, which another text may share by chance
_FEWEST_WORDS = 5  # a shorter passage is too short to call unrelated
_WORD = regex.compile(rf"(?V1)(?=({UNSPACED}{{2}})).|([\w--_--{UNSPACED}]+)")  # there, pairs of letters
_PIECE = regex.compile(rf"(?=\S)(?:.{{1,{_LONGEST}}}(?:$|,(?= ))|.{{1,{_LONGEST}}}(?= )|.{{{_LONGEST}}})")


def lines_of(context: str) -> Iterator[str]:
    """Yields the context's sentences, with the long ones cut into pieces."""
    for start, end in judged_spans(context):
        yield from _PIECE.findall(context[start:end])


class LineIndex:
    """An index of lines by their words."""

    def __init__(self, lines: Iterable[str], keeps_repeats: bool = False) -> None:
        self.lines = list(lines if keeps_repeats else dict.fromkeys(lines))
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

    def by_relevance(self, sentences: Sequence[str]) -> list[int]:
        """Returns the numbers of the lines that bear on any of the sentences, the most needed first.

        The sentences take turns. Their sources come first, then the lines around their closest ones, which
        may say who "he" is, and then other lines with their words. If there are none, it is every line.
        """
        sources = [self.sources(sentence) for sentence in sentences]
        around = [[found[0] - 1, found[0] + 1] for found in sources if found]
        others = [
            [number for number, _ in self._ranked(_words(sentence, without=STOP_WORDS))]
            for sentence in sentences
        ]
        in_turns = (
            chain.from_iterable(zip_longest(*lists, fillvalue=-1)) for lists in (sources, around, others)
        )
        numbers = [number for number in chain.from_iterable(in_turns) if 0 <= number < len(self.lines)]
        return list(dict.fromkeys(numbers)) or list(range(len(self.lines)))

    def _ranked(self, words: set[str]) -> list[tuple[int, int]]:
        """Returns the number and weight of each line that holds any of the words, heaviest first."""
        weights: Counter[int] = Counter()
        for word in words:
            holders = self._holders.get(word, [])
            if 0 < len(holders) <= _COMMON:
                rarity = math.log(1 + len(self.lines) / len(holders))
                weights.update(dict.fromkeys(holders, round(1000 * rarity**2)))
        return sorted(weights.items(), key=lambda each: (-each[1], each[0]))


def related_passages(passages: Sequence[str], text: str) -> list[str]:
    """Returns the passages without those that have nothing to do with a text.

    Such a passage shares hardly any of its words with the text, and none that a closer passage lacks.
    If that is true of them all, they all stay.
    """
    if len(passages) < 2:
        return list(passages)
    wanted = _words(text, without=STOP_WORDS)
    words = {passage: _words(passage, without=STOP_WORDS) for passage in passages}
    related, found = set(), set[str]()
    for passage in sorted(words, key=lambda each: -len(words[each] & wanted)):
        shared = words[passage] & wanted
        is_short = len(words[passage]) < _FEWEST_WORDS
        if is_short or shared - found or len(shared) > _CHANCE_SHARE * len(words[passage]):
            related.add(passage)
            found |= shared
    return [passage for passage in passages if passage in related or not found]


def _words(text: str, without: frozenset[str] = frozenset()) -> set[str]:
    return {pair or word[:_STEM] for pair, word in _WORD.findall(text.casefold()) if word not in without}
