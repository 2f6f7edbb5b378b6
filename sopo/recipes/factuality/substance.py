"""How much a claim takes from its context.

A judge of support finds nothing wrong with an echo of the question, so a generator can learn to write only
that. Such a claim is empty.
"""

import re
from collections.abc import Iterable

from sopo.core.example import Example
from sopo.core.overlap import STOP_WORDS
from sopo.core.sentences import WORD

_FULL = 2  # A claim that takes this many words from the context is not empty.
_STEM = 5  # letters


def substance(prompt: Example, claims: Iterable[str]) -> list[float]:
    """Returns a share from 0 to 1 for each claim, by how many new words of the context it uses.

    A word is not new if the question or an earlier claim has it, or if it is very common in English.
    """
    unused = _stems(prompt.context) - _stems(prompt.question or "")
    shares = []
    for claim in claims:
        taken = unused & _stems(claim)
        unused -= taken
        shares.append(min(len(taken) / _FULL, 1.0))
    return shares


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in re.findall(WORD, text.casefold()) if word not in STOP_WORDS}
