"""Catches hints that give away a gold span which the student has not found."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.answer import parse_answer
from sopo.core.example import Example, Span
from sopo.core.locate import locate
from sopo.core.seeds import derive_seed
from sopo.core.spans import count_characters
from sopo.rl.rollout import Teacher
from sopo.rl.trajectory import Feedback, Turn

FOUND_SHARE = 0.5  # a gold span counts as found once this share of its characters is quoted
RUN_WORDS = 5  # so many words in a row from a missed span give it away

# Chinese and Japanese have no spaces, so there a character is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_POINTER = re.compile(r"\b(?:step|passage|sentence|paragraph|line)s? \d{1,2}\b", re.IGNORECASE)


def missed_spans(example: Example, found: tuple[Span, ...]) -> list[Span]:
    """Returns the gold spans that the student has not found."""
    return [span for span in example.spans if count_characters(found, [span]).recall < FOUND_SHARE]


def words_of(text: str) -> list[str]:
    """Returns the words of a text, ignoring case and punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _phrase(words: list[str]) -> str:
    """Joins words with a space on every side, so that `in` matches only whole words."""
    return f" {' '.join(words)} "


def is_leak(feedback: str, example: Example, attempt: str) -> bool:
    """Whether the feedback quotes a missed span whole, or a run of its words that is not in the context."""
    found = locate(example.response, parse_answer(attempt).quotes or ()).spans
    context = _phrase(words_of(example.context))
    said = _phrase(words_of(feedback))
    said_without_pointers = _phrase(words_of(_POINTER.sub("pointer", feedback)))
    for start, end in missed_spans(example, found):
        words = words_of(example.response[start:end])
        # "Look at step 2" does not give away the one-word span "2".
        searched = said_without_pointers if len(words) == 1 else said
        if words and _phrase(words) in searched:
            return True
        for first in range(len(words) - RUN_WORDS + 1):
            run = _phrase(words[first : first + RUN_WORDS])
            if run in said and run not in context:
                return True
    return False


@dataclass(frozen=True)
class LeakGuard:
    """A teacher that passes on another teacher's hints, and counts those that leak.

    With `withhold`, it asks once more after a leak, and gives no hint if the second one leaks too.
    """

    teacher: Teacher
    withhold: bool

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        leaks = prompt_tokens = tokens = 0
        for calls in (1, 2):
            reply = await self.teacher.feedback(example, attempt, derive_seed(seed, calls), earlier)
            prompt_tokens += reply.prompt_tokens
            tokens += reply.tokens
            if reply.text is not None and is_leak(reply.text, example, attempt):
                leaks += 1
                if self.withhold:
                    continue
            return Feedback(reply.text, calls, leaks, reply.error, prompt_tokens, tokens)
        return Feedback(None, calls, leaks, None, prompt_tokens, tokens)
