"""One response to check, with its labels."""

from dataclasses import dataclass
from typing import NamedTuple


class Span(NamedTuple):
    """Half-open offsets into a response, in code points."""

    start: int
    end: int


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

    @property
    def hallucinated(self) -> bool:
        return bool(self.spans) if self.label is None else self.label

    @property
    def shown(self) -> str:
        """All that a detector reads of it."""
        return f"{self.context}\n{self.question or ''}\n{self.response}"

    @property
    def quotes(self) -> list[str]:
        """The gold spans as text, in reading order."""
        return [self.response[start:end] for start, end in sorted(self.spans)]
