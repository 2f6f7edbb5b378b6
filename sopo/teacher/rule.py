"""A teacher with no model: it points at what to re-check from the difference between answer and gold."""

import re

from sopo.core.answer import parse_answer
from sopo.core.example import Example, Span
from sopo.core.locate import locate
from sopo.core.spans import count_characters
from sopo.rl.trajectory import Feedback
from sopo.teacher.leaks import is_leak, missed_spans

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\d\.)\s+|(?<=\d\.)\s+(?=[A-Z])|\s*\n\s*")
_CUE_WORDS = 4
_QUOTE_CHARACTERS = 80


class RuleTeacher:
    async def feedback(self, example: Example, attempt: str, seed: int) -> Feedback:
        return Feedback(rule_hint(example, attempt))


def rule_hint(example: Example, attempt: str) -> str:
    """One question, about the worst fault that can be raised without quoting a missed span."""
    located = locate(example.response, parse_answer(attempt).quotes or ())
    hints = [hint for span in missed_spans(example, located.spans) for hint in _point_near(example, span)]
    hints += [f'Where does the response say "{_short(quote)}"?' for quote in located.unlocated[:1]]
    for span in located.spans:
        precision = count_characters([span], example.spans).precision
        quote = _short(example.response[span.start : span.end])
        if precision == 0:
            hints.append(f'Does the context mention "{quote}"?')
        elif precision < 1:
            hints.append(f'Which words of "{quote}" does the context back up?')
    safe = (hint for hint in hints if not is_leak(hint, example, attempt))
    return next(safe, "Where does each unsupported claim begin and end?")


def _point_near(example: Example, span: Span) -> list[str]:
    breaks = [match.end() for match in _SENTENCE_END.finditer(example.response) if match.end() <= span.start]
    start = max([0, *breaks, *(end for _, end in example.spans if end <= span.start)])
    cue = " ".join(example.response[start : span.start].split()[-_CUE_WORDS:])
    by_number = f"Does the context back up sentence {len(breaks) + 1} of the response?"
    return [f'Does the context back up what follows "{cue}"?', by_number] if len(cue) > 3 else [by_number]


def _short(quote: str) -> str:
    return quote if len(quote) <= _QUOTE_CHARACTERS else quote[:_QUOTE_CHARACTERS] + "..."
