"""Planting in a gap: a sentence is cut out of a faithful response, and the generator guesses it unaided."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sopo.core.assertions import assertion_spans
from sopo.core.chat import user
from sopo.core.example import Example, Span
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random
from sopo.core.sentences import REFUSAL, sentence_spans
from sopo.recipes.selfplay.edits import WORD
from sopo.training.supervised.dialogues import Dialogue

_BLANK = "___"
_LEAST_WORDS = 5  # in a sentence that is cut out or planted
_SHOWN_WORDS = 24  # before the gap


@dataclass(frozen=True)
class Gap:
    example: Example
    span: Span  # A sentence of its response, without the punctuation at its end.

    @classmethod
    def of(cls, example: Example) -> Self:
        return cls(example, derive_random("gap", example.id).choice(possible_gaps(example)))

    @property
    def sentence(self) -> str:
        return self.example.response[slice(*self.span)]

    def prompt(self, request: Prompt) -> str:
        """Fills the prompt with the words that lead up to the gap, in place of the response."""
        words = self.example.response[: self.span.start].split(" ")
        lead = " ".join(words[-_SHOWN_WORDS:])
        return request.fill(replace(self.example, response=f"{lead}{_BLANK}."), sentence="")

    def planted(self, answer: str) -> Example | None:
        """Plants the answer as the example's span. Returns None unless it is one new statement."""
        text, new = self.example.response, answer.strip().rstrip(".!")
        is_one_sentence = len(sentence_spans(new)) == 1 and len(WORD.findall(new)) >= _LEAST_WORDS
        if not is_one_sentence or new in text or _BLANK in new or new.endswith("?") or REFUSAL.search(new):
            return None
        start, end = self.span
        span = Span(start, start + len(new))
        return replace(self.example, response=text[:start] + new + text[end:], spans=(span,))


def possible_gaps(example: Example) -> list[Span]:
    """Returns each sentence of a response that asserts something and is long enough to be cut out."""
    gaps = []
    for start, end in assertion_spans(example.response):
        sentence = example.response[start:end].rstrip(".!")
        if len(WORD.findall(sentence)) >= _LEAST_WORDS and not sentence.endswith(":"):
            gaps.append(Span(start, start + len(sentence)))
    return gaps


def gap_dialogues(faithful: Sequence[Example], request: Prompt) -> Iterator[Dialogue]:
    """Yields the generator's cold start, in which it fills each gap with the sentence that was cut out.

    It cannot know that sentence without the context, so it learns to guess in the style of the responses.
    """
    for example in faithful:
        gap = Gap.of(replace(example, id=f"cold start {example.id}"))
        yield Dialogue(f"id {example.id}", [user(gap.prompt(request))], [(gap.sentence, True)], [])
