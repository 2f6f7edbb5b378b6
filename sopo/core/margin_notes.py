"""The notes that a verdict student reads in a later turn: its earlier verdicts, and the feedback."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from sopo.core.example import Span

_QUOTED = re.compile(r'["“](.*)["”]', re.DOTALL)
_SENTENCE_NUMBER = re.compile(r"\bsentence (\d{1,4})\b", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_STEM_LETTERS = 5


def margin_notes(
    response: str, sentences: Sequence[Span], flagged: Collection[Span], feedback: str
) -> list[str]:
    """Returns a note for each sentence. It holds the earlier verdict, and any feedback on that sentence."""
    notes = [" (before: no)" if sentence in flagged else " (before: yes)" for sentence in sentences]
    subject = subject_of(feedback, [response[start:end] for start, end in sentences])
    if subject is not None:
        notes[subject] += f" Teacher: {feedback}"
    return notes


def subject_of(feedback: str, sentences: Sequence[str]) -> int | None:
    """Returns the index of the sentence that the feedback is about, or None if it does not say.

    That is the sentence closest to what the feedback quotes, or else the one that it names by number.
    The gold labels play no part, so the student learns nothing that the teacher did not write.
    """
    if quoted := _QUOTED.search(feedback):
        return _closest(quoted[1].removesuffix("..."), sentences)
    named = _SENTENCE_NUMBER.search(feedback)
    if named and 1 <= int(named[1]) <= len(sentences):
        return int(named[1]) - 1
    return None


def _closest(quote: str, sentences: Sequence[str]) -> int | None:
    """Finds a sentence that holds the quote, or else the one that shares the most unusual words with it."""
    for index, sentence in enumerate(sentences):
        if quote in sentence:
            return index
    quoted_stems = _stems(quote)
    shared = [_stems(sentence) & quoted_stems for sentence in sentences]
    sentences_with = Counter(stem for stems in shared for stem in stems)
    scores = [sum(1 / sentences_with[stem] ** 2 for stem in sorted(stems)) for stems in shared]
    return scores.index(max(scores)) if any(scores) else None


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in _WORD.findall(text.casefold())}
