"""How much a claim takes from its context.

A judge of support finds nothing wrong with an echo of the question, so a generator can learn to write only
that. Such a claim is empty.
"""

from collections import Counter
from collections.abc import Iterable

import regex

from sopo.core.example import Example
from sopo.core.overlap import STOP_WORDS

_FULL = 2  # A claim that takes this many new words from the context is not empty.
_STEM = 5  # letters
_COMMON_SHARE = 0.25  # A word is common if it stands in at least this share of the contexts,
_LEAST_CONTEXTS = 10  # and in at least this many.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # In these scripts, a character counts as a word.
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def substance(prompt: Example, claims: Iterable[str], common: frozenset[str] = frozenset()) -> list[float]:
    """Returns a share from 0 to 1 for each claim, by how many new words of the context it uses.

    A word is not new if the question or an earlier claim has it. Nor are the `common` words, or the commonest
    English ones.
    """
    unused = _stems(prompt.context) - _stems(prompt.question or "") - common
    shares = []
    for claim in claims:
        taken = unused & _stems(claim)
        unused -= taken
        shares.append(min(len(taken) / _FULL, 1.0))
    return shares


def common_words(prompts: Iterable[Example]) -> frozenset[str]:
    """Returns the words that many contexts have, such as a language's particles and the passages' numbers."""
    contexts = {prompt.context for prompt in prompts}
    counts = Counter(stem for context in contexts for stem in _stems(context))
    least = max(_COMMON_SHARE * len(contexts), _LEAST_CONTEXTS)
    return frozenset(stem for stem, count in counts.items() if count >= least)


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(text.casefold()) if word not in STOP_WORDS}
