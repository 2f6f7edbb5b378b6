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

    @property
    def quotes(self) -> list[str]:
        """The gold spans as text, in reading order."""
        return [self.response[start:end] for start, end in sorted(self.spans)]
