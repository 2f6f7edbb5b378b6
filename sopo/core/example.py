"""One response to check, with its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple


class Span(NamedTuple):
    """Half-open offsets into a response, in code points."""

    start: int
    end: int


class Passages(str):
    """A context that remembers its passages, for a model that numbers them. A slice of it is plain text."""

    _lengths: Sequence[int] = ()

    @classmethod
    def of(cls, passages: Sequence[str]) -> str:
        if len(passages) < 2:
            return passages[0] if passages else ""  # which may itself be Passages
        joined = cls("\n\n".join(passages))
        joined._lengths = [len(passage) for passage in passages]
        return joined

    @property
    def each(self) -> list[str]:
        ends = accumulate(length + 2 for length in self._lengths)
        return [self[end - 2 - length : end - 2] for length, end in zip(self._lengths, ends, strict=True)]


@dataclass(frozen=True, kw_only=True)
class Example:
    id: str
    context: str
    response: str
    question: str | None = None
    spans: tuple[Span, ...] = ()
    task: str = ""
    source_id: str = ""  # shared by the responses to one context
    label: bool | None = None  # whether it hallucinates, where that is known and the spans are not
    # The row's further columns, for teachers and reward functions. No student or detector reads them.
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    # The passages that citations such as [2] count, where those are not the context's own in their order.
    # A chat's context also holds its system prompt, for example. Empty if no citation can be checked.
    citable: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    # Whether headings, questions and refusals are judged too. In a reward, they must be no place to hide.
    reads_asides: bool = field(default=False, compare=False, repr=False)

    @property
    def hallucinated(self) -> bool:
        return bool(self.spans) if self.label is None else self.label

    @property
    def passages(self) -> list[str]:
        return self.context.each if isinstance(self.context, Passages) else [self.context]

    @property
    def shown(self) -> str:
        """The context, question and response, which are all that a detector reads."""
        return f"{self.context}\n{self.question or ''}\n{self.response}"

    @property
    def quotes(self) -> list[str]:
        """The gold spans as text, in reading order."""
        return [self.response[start:end] for start, end in sorted(self.spans)]
