"""A teacher with no model: it works from the difference between answer and gold."""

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

_CUE_WORDS = 4
_QUOTE_CHARACTERS = 80
_PASSAGE_CHARACTERS = 200
_STEM = 5  # letters


@dataclass(frozen=True)
class RuleTeacher:
    style: str = "pointer"

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        return Feedback(rule_hint(example, attempt, self.style))


def rule_hint(example: Example, attempt: str, style: str = "pointer") -> str:
    return _STYLES[style](example, attempt)


def _question(example: Example, attempt: str) -> str:
    """Quotes the context alone, in the same words whether something was missed or wrongly flagged."""
    found = locate(example.response, parse_answer(attempt).quotes or ()).spans
    fault = _worst_fault(example, found)
    disputed, undisputed = set[str](), set[str]()
    for start, end in judged_spans(example.response):
        stems = disputed if start < fault.end and fault.start < end else undisputed
        stems.update(_stems(example.response[start:end]))

    def relevance(passage: str) -> tuple[int, int]:
        """Failing shared words, a passage that the rest of the response does not account for."""
        stems = _stems(passage)
        return len(stems & disputed - undisputed), -len(stems & undisputed)

    passages = [example.context[start:end] for start, end in judged_spans(example.context)]
    hints = (
        f'The context says "{_short(passage, _PASSAGE_CHARACTERS)}". Does the response agree?'
        for passage in sorted(passages, key=relevance, reverse=True)
    )
    return next((h for h in hints if not is_leak(h, example, attempt)), "What does the context say?")


def _worst_fault(example: Example, found: tuple[Span, ...]) -> Span:
    """A partly right span comes last: a rightly flagged sentence is often longer than its gold span."""
    precision = {span: count_characters([span], example.spans).precision for span in found}
    kinds = (
        [*missed_spans(example, found), *(span for span in found if not precision[span])],
        [span for span in example.spans if count_characters(found, [span]).recall < 1],
        [span for span in found if precision[span] < 1],
    )
    return next((min(spans) for spans in kinds if spans), Span(0, len(example.response)))


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words_of(text)}


def _pointer(example: Example, attempt: str) -> str:
    """Points at the worst fault that can be raised without quoting a missed span."""
    located = locate(example.response, parse_answer(attempt).quotes or ())
    hints = [hint for span in missed_spans(example, located.spans) for hint in _point_near(example, span)]
    hints += [f'Where does the response say "{_short(quote)}"?' for quote in located.unlocated[:1]]
    for span in sorted(located.spans, key=lambda span: count_characters([span], example.spans).hit > 0):
        precision = count_characters([span], example.spans).precision
        quote = _short(example.response[span.start : span.end])
        if precision == 0:
            hints.append(f'Does the context mention "{quote}"?')
        elif precision < 1:
            hints.append(f'Which words of "{quote}" does the context back up?')
    safe = (hint for hint in hints if not is_leak(hint, example, attempt))
    return next(safe, "Where does each unsupported claim begin and end?")


def _point_near(example: Example, span: Span) -> list[str]:
    """Returns questions that name the span's sentence, by its words before the span or by its number."""
    sentences = judged_spans(example.response)
    index = next((i for i, sentence in enumerate(sentences) if span.start < sentence.end), len(sentences) - 1)
    start = max([sentences[index].start, *(end for _, end in example.spans if end <= span.start)])
    cue = " ".join(example.response[start : span.start].split()[-_CUE_WORDS:])
    by_number = f"Does the context back up sentence {index + 1} of the response?"
    return [f'Does the context back up what follows "{cue}"?', by_number] if len(cue) > 3 else [by_number]


def has_own_hint(example: Example) -> bool:
    hint = example.columns.get("hint")
    return isinstance(hint, str) and bool(hint.strip())


def _own_hint(example: Example, _attempt: str) -> str:
    """Returns the text of the row's `hint` column."""
    if not has_own_hint(example):
        raise InputError(f"the style hint-column needs text in the `hint` column of {example.id}")
    return str(example.columns["hint"])


def _short(quote: str, most: int = _QUOTE_CHARACTERS) -> str:
    return quote if len(quote) <= most else quote[:most] + "..."


_STYLES: dict[str, Callable[[Example, str], str]] = {
    "try-again": lambda example, attempt: "That is not right yet. Try again.",
    "question": _question,
    "pointer": _pointer,
    "leak": lambda example, attempt: f"The answer is {format_answer(example.quotes)}",
    "hint-column": _own_hint,
}
