"""Planting by the sentence: the generator adds one to a response, or writes one of them anew."""

from dataclasses import dataclass, replace

from sopo.core.example import Example, Passages, Span
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random
from sopo.core.sentences import claim_spans, sentence_spans
from sopo.recipes.selfplay.edits import WORD, difference

_LEAST_WORDS = 4
_STOPS = (".", "!", "\u3002")  # A sentence without one was cut off, or is a question.


@dataclass(frozen=True)
class Place:
    example: Example
    old: Span  # A sentence of its response.
    replaces: bool  # Whether the new sentence replaces the old one, or follows it.

    @classmethod
    def of(cls, example: Example) -> "Place":
        draw = derive_random("place", example.id)
        return cls(example, draw.choice(claim_spans(example.response)), draw.random() < 0.5)

    @property
    def sentence(self) -> str:
        return self.example.response[slice(*self.old)]

    def prompt(self, request: Prompt) -> str:
        """Fills the prompt with this sentence alone, since a small model mostly repeats a whole response."""
        alone = replace(self.example, response=self.sentence)
        return request.fill(alone, sentence=self.sentence if self.replaces else "")

    def planted(self, answer: str) -> Example | None:
        """Plants the answer's first sentence as the example's span. Returns None if it says nothing new."""
        response = self.example.response
        new = next((answer[start:end] for start, end in claim_spans(answer)), "").strip('"“”')
        is_whole = len(WORD.findall(new)) >= _LEAST_WORDS and new.endswith(_STOPS)
        if not is_whole or new in response or not difference(self.sentence, new).edits:
            return None
        before = response[: self.old.start] if self.replaces else response[: self.old.end] + " "
        span = Span(len(before), len(before) + len(new))
        return replace(self.example, response=before + new + response[self.old.end :], spans=(span,))


def supported_twin(planted: Example) -> Example:
    """Returns the same response, made faithful by a context that holds the new sentence."""
    passages = planted.passages
    ends = [(index, span.end) for index, text in enumerate(passages) for span in sentence_spans(text)]
    index, end = derive_random("twin", planted.id).choice(ends or [(0, 0)])
    passages[index] = f"{passages[index][:end]} {planted.quotes[0]}{passages[index][end:]}"
    return replace(planted, context=Passages.of(passages), spans=())
