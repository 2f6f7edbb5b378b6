"""A teacher that needs no model. It writes a hint from the difference between the attempt and the gold.

A style is a function from an example and an attempt to a hint. To add one, put it in `_STYLES` at the
end of this file, and add its name to `RuleStyle` in sopo/config/models.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sopo.core.answer import format_answer, parse_answer
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.locate import locate
from sopo.core.spans import count_characters
from sopo.core.verdicts import judged_spans
from sopo.rl.trajectory import Feedback, Turn
from sopo.teacher.leaks import is_leak, missed_spans, words_of

_CUE_WORDS = 4  # a pointer quotes so many of the words before a missed span
_QUOTE_CHARACTERS = 80  # longer quotes of the response are cut short
_PASSAGE_CHARACTERS = 200  # and so are longer quotes of the context
_STEM = 5  # words that begin with the same five letters count as the same word


@dataclass(frozen=True)
class RuleTeacher:
    style: str = "pointer"

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        return Feedback(rule_hint(example, attempt, self.style))


def rule_hint(example: Example, attempt: str, style: str = "pointer") -> str:
    """Returns the hint that a style gives for an attempt, which is the text of the student's turn."""
    return _STYLES[style](example, attempt)


def main_name(style: str) -> str:
    """Returns the first of the names that a style has, so that equal styles compare as equal."""
    return next(name for name, write in _STYLES.items() if write is _STYLES[style])


def _question(example: Example, attempt: str) -> str:
    """Quotes the sentence of the context that bears most on the worst fault, and asks about it.

    The wording is the same whether the student missed something or flagged it wrongly.
    """
    found = locate(example.response, parse_answer(attempt).quotes or ()).spans
    fault = _worst_fault(example, found)
    disputed: set[str] = set()  # the words of the response's sentences that hold the fault
    undisputed: set[str] = set()  # the words of its other sentences
    for start, end in judged_spans(example.response):
        stems = _stems(example.response[start:end])
        if start < fault.end and fault.start < end:
            disputed |= stems
        else:
            undisputed |= stems

    def relevance(passage: str) -> tuple[int, int]:
        """Ranks by words shared with the fault alone, and then by how little the other sentences share."""
        stems = _stems(passage)
        return len(stems & (disputed - undisputed)), -len(stems & undisputed)

    passages = [example.context[start:end] for start, end in judged_spans(example.context)]
    for passage in sorted(passages, key=relevance, reverse=True):
        hint = f'The context says "{_short(passage, _PASSAGE_CHARACTERS)}". Does the response agree?'
        if not is_leak(hint, example, attempt):
            return hint
    return "What does the context say?"


def _worst_fault(example: Example, found: tuple[Span, ...]) -> Span:
    """Returns the first span that has the worst kind of fault, or the whole response if none has any.

    A span that is too long comes last, since a rightly flagged sentence is often longer than its gold span.
    """
    missed = missed_spans(example, found)
    wrongly_flagged = [span for span in found if _precision(span, example) == 0]
    partly_missed = [span for span in example.spans if count_characters(found, [span]).recall < 1]
    too_long = [span for span in found if _precision(span, example) < 1]
    for faults in (missed + wrongly_flagged, partly_missed, too_long):
        if faults:
            return min(faults)
    return Span(0, len(example.response))


def _precision(span: Span, example: Example) -> float:
    """Returns the share of a flagged span's characters that are in the gold spans."""
    return count_characters([span], example.spans).precision


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words_of(text)}


def _pointer(example: Example, attempt: str) -> str:
    """Points at the worst fault that can be raised without quoting a missed span.

    Missed spans come first, then a quote that is not in the response, then spans that were flagged wrongly,
    and last those that are too long.
    """
    located = locate(example.response, parse_answer(attempt).quotes or ())
    hints = []
    for span in missed_spans(example, located.spans):
        hints += _point_near(example, span)
    if located.unlocated:
        hints.append(f'Where does the response say "{_short(located.unlocated[0])}"?')
    flagged = [(_short(example.response[s.start : s.end]), _precision(s, example)) for s in located.spans]
    for quote, precision in flagged:
        if precision == 0:
            hints.append(f'Does the context mention "{quote}"?')
    for quote, precision in flagged:
        if 0 < precision < 1:
            hints.append(f'Which words of "{quote}" does the context back up?')
    for hint in hints:
        if not is_leak(hint, example, attempt):
            return hint
    return "Where does each unsupported claim begin and end?"


def _point_near(example: Example, span: Span) -> list[str]:
    """Returns questions that point to a span: by the words before it, and by its sentence's number."""
    sentences = judged_spans(example.response)
    sentences_before = sum(sentence.end <= span.start for sentence in sentences)
    index = min(sentences_before, len(sentences) - 1)
    by_number = f"Does the context back up sentence {index + 1} of the response?"
    # The cue stays within the sentence, and holds no part of an earlier gold span.
    earlier_ends = [gold.end for gold in example.spans if gold.end <= span.start]
    cue_start = max([sentences[index].start, *earlier_ends])
    cue = " ".join(example.response[cue_start : span.start].split()[-_CUE_WORDS:])
    if len(cue) <= 3:
        return [by_number]
    return [f'Does the context back up what follows "{cue}"?', by_number]


def has_own_hint(example: Example) -> bool:
    """Whether the row has text in its `hint` column."""
    hint = example.columns.get("hint")
    return isinstance(hint, str) and bool(hint.strip())


def _own_hint(example: Example, _attempt: str) -> str:
    """Returns the text of the row's `hint` column."""
    if not has_own_hint(example):
        raise InputError(f"the style hint-column needs text in the `hint` column of {example.id}")
    return str(example.columns["hint"])


def _try_again(_example: Example, _attempt: str) -> str:
    """Says only that the attempt was wrong. It is the control for what a second turn alone is worth."""
    return "That is not right yet. Try again."


def _leak(example: Example, _attempt: str) -> str:
    """Gives the answer away. It is the control for a hint that leaves the student nothing to do."""
    return f"The answer is {format_answer(example.quotes)}"


def _short(quote: str, most: int = _QUOTE_CHARACTERS) -> str:
    return quote if len(quote) <= most else quote[:most] + "..."


_STYLES: dict[str, Callable[[Example, str], str]] = {
    "try-again": _try_again,
    "question": _question,
    "pointer": _pointer,
    "socratic": _pointer,  # Every teacher has this style, which is the default. A rule can only point.
    "leak": _leak,
    "hint-column": _own_hint,
}
