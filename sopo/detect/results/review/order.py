"""Chooses the rows of a review page, and their order."""

from collections import deque
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from sopo.core.example import Example
from sopo.core.seeds import derive_seed, digest
from sopo.detect.results.checked import Checked

MOST_ROWS = 5000
MOST_REASONING = 10_000  # characters, for each row
MOST_CHARACTERS = 50_000_000  # a browser reads the rows as one string, with six for each escaped one


class Candidate(NamedTuple):
    """A row that the page may show. Candidates sort with the highest score first, and ties at random."""

    minus_score: float
    tie_breaker: int
    position: int
    characters: int
    conversation: str | None


def key_of(example: Example) -> str:
    """Returns a hash of the row's text. Its decision is stored under this, so no other row can replace it."""
    return digest([example.context, example.question, example.response])[:24]


def choose_rows(checked: Checked, clean_share: float) -> list[Candidate]:
    """Returns the flagged rows by score, with clean rows at random among them. Each text comes once."""
    flagged: dict[str, Candidate] = {}
    clean: dict[str, Candidate] = {}
    for item, found, example in checked.labelled():
        key = key_of(example)
        characters = len(example.shown) + min(len(found.reasoning), MOST_REASONING)
        if found.status == "clean":
            candidates, score = clean, 0.0
        else:
            candidates, score = flagged, found.score or 0.0
        candidate = Candidate(-score, derive_seed(key), item.position, characters, item.conversation)
        candidates.setdefault(key, candidate)
        _drop_surplus(candidates)
    only_clean = [candidate for key, candidate in clean.items() if key not in flagged]
    chosen, characters = [], 0
    for candidate in _mix(sorted(flagged.values()), sorted(only_clean), clean_share)[:MOST_ROWS]:
        characters += candidate.characters
        if characters > MOST_CHARACTERS:
            break
        chosen.append(candidate)
    return chosen


def _drop_surplus(candidates: dict[str, Candidate]) -> None:
    """Now and then drops the candidates that cannot fit, so that memory does not grow with the batch."""
    if len(candidates) > 2 * MOST_ROWS:
        for key, _ in sorted(candidates.items(), key=itemgetter(1))[MOST_ROWS:]:
            del candidates[key]


def _mix(flagged: Sequence[Candidate], clean: Sequence[Candidate], share: float) -> list[Candidate]:
    """Merges the two so that `share` of the rows are clean wherever a reviewer stops, until one runs out."""
    flagged_left, clean_left = deque(flagged), deque(clean)
    mixed: list[Candidate] = []
    while flagged_left and clean_left:
        clean_taken = len(clean) - len(clean_left)
        if clean_taken + 1 <= share * (len(mixed) + 1) + 1e-9:
            mixed.append(clean_left.popleft())
        else:
            mixed.append(flagged_left.popleft())
    return [*mixed, *flagged_left, *clean_left]
