"""Catches feedback that gives away gold spans which the student has not found."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.answer import parse_answer
from sopo.core.example import Example, Span
from sopo.core.locate import locate
from sopo.core.seeds import derive_seed
from sopo.core.spans import count_characters
from sopo.rl.task import Teacher
from sopo.rl.trajectory import Feedback, Turn

FOUND_SHARE = 0.5  # of a gold span's characters
RUN_WORDS = 5

# Chinese and Japanese have no spaces, so there a character is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_POINTER = re.compile(r"\b(?:step|passage|sentence|paragraph|line)s? \d{1,2}\b", re.IGNORECASE)


def missed_spans(example: Example, found: tuple[Span, ...]) -> list[Span]:
    return [span for span in example.spans if count_characters(found, [span]).recall < FOUND_SHARE]


def words_of(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _phrase(words: list[str]) -> str:
    return f" {' '.join(words)} "


def is_leak(feedback: str, example: Example, attempt: str) -> bool:
    """True if the feedback holds a missed span whole, or a run of its words that the context lacks."""
    found = locate(example.response, parse_answer(attempt).quotes or ()).spans
    said, context = _phrase(words_of(feedback)), _phrase(words_of(example.context))
    said_beyond_pointers = _phrase(words_of(_POINTER.sub("pointer", feedback)))
    for start, end in missed_spans(example, found):
        words = words_of(example.response[start:end])
        # "Step 2" does not give away a gold span "2".
        if words and _phrase(words) in (said_beyond_pointers if len(words) == 1 else said):
            return True
        runs = (_phrase(words[index : index + RUN_WORDS]) for index in range(len(words) - RUN_WORDS + 1))
        if any(run in said and run not in context for run in runs):
            return True
    return False


@dataclass(frozen=True)
class LeakGuard:
    """Counts leaks. With `withhold`, it asks once more after one, and gives no hint after two."""

    teacher: Teacher
    withhold: bool

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        leaks = prompt_tokens = tokens = 0
        for calls in (1, 2):
            reply = await self.teacher.feedback(example, attempt, derive_seed(seed, calls), earlier)
            leaked = reply.text is not None and is_leak(reply.text, example, attempt)
            leaks += leaked
            prompt_tokens += reply.prompt_tokens
            tokens += reply.tokens
            if not (leaked and self.withhold):
                return Feedback(reply.text, calls, leaks, reply.error, prompt_tokens, tokens)
        return Feedback(None, calls, leaks, None, prompt_tokens, tokens)
