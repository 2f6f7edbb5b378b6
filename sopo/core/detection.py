"""A detector's verdict on one response."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, Self

from sopo.core.chat import Reply
from sopo.core.example import Span
from sopo.core.locate import Located
from sopo.core.span_kinds import SpanKind

Status = Literal["clean", "hallucinated", "error"]
UNREAD = ("request", "too_long")  # the failures of a row that the model never read
_OMITTED_IF_NONE = ("id", "turn", "score", "evidence", "kind")


@dataclass(frozen=True)
class DetectedSpan:
    """A flagged part of a response. Its offsets count code points, and exclude the end."""

    start: int
    end: int
    text: str
    agreement: float = 1.0
    """The lowest probability, or share of the samples, with which any of its characters was flagged."""
    score: float | None = field(default=None, compare=False)
    """The highest such probability or share, if the model gives one."""
    evidence: str | None = field(default=None, compare=False)
    """The sentence of the context that is closest to the span."""
    kind: SpanKind | None = field(default=None, compare=False)
    """Whether the context contradicts the span or does not mention it, or the span is a wrong citation.
    Only a reader, such as the default detector, tells."""


@dataclass(frozen=True, kw_only=True)
class Detection:
    """The verdict on one response. A response that could not be checked has the status `error`."""

    status: Status
    spans: tuple[DetectedSpan, ...] = ()
    unlocated: tuple[str, ...] = ()
    """The model's quotes that are not in the response."""
    ambiguous: tuple[str, ...] = ()
    """The quotes that occur in the response more often than the model gave them."""
    reasoning: str = ""
    windows: int = 1
    """The number of parts in which the context was read."""
    failure: str | None = None
    """The kind of error: input, no_context, too_long, request or unparsable."""
    error: str | None = None
    id: str | None = field(default=None, compare=False)
    """The row's id, if the caller gave one."""
    turn: int | None = field(default=None, compare=False)
    """Which assistant turn of a conversation this is, counted from 1."""
    score: float | None = field(default=None, compare=False)
    """The highest score of any text in the response, flagged or not."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, ready for JSON."""
        return _json_fields(self)


def _json_fields(record: object) -> dict[str, Any]:
    """Return a dataclass's fields. `dataclasses.asdict` would copy every value, which is slow."""
    values: dict[str, Any] = {}
    for name, value in vars(record).items():
        if isinstance(value, tuple):
            values[name] = [_json_fields(each) if is_dataclass(each) else each for each in value]
        elif value is not None or name not in _OMITTED_IF_NONE:
            values[name] = _json_fields(value) if is_dataclass(value) else value
    return values


def from_dict(row: dict[str, Any]) -> Detection:
    """Read back what `Detection.to_dict` wrote, without the id."""
    return Detection(
        status=row["status"],
        spans=tuple(DetectedSpan(**span) for span in row["spans"]),
        unlocated=tuple(row["unlocated"]),
        ambiguous=tuple(row["ambiguous"]),
        reasoning=row["reasoning"],
        windows=row["windows"],
        failure=row["failure"],
        error=row["error"],
        turn=row.get("turn"),
        score=row.get("score"),
    )


@dataclass(frozen=True, kw_only=True)
class Judged(Detection):
    """A Detection that also keeps the score of each word or sentence, so that a threshold can be tuned."""

    parts: tuple[DetectedSpan, ...] | None = None
    """Every part of the response that got a score, flagged or not, in order."""

    @classmethod
    def of(cls, spans: Sequence[DetectedSpan], parts: Sequence[DetectedSpan], **others: Any) -> Self:
        """Return the verdict that flags `spans`, given the scores of all the `parts`."""
        score = max((part.score or 0.0 for part in parts), default=0.0)
        status: Status = "hallucinated" if spans else "clean"
        return cls(status=status, spans=tuple(spans), parts=tuple(parts), score=score, **others)


@dataclass(frozen=True, kw_only=True)
class Traced(Judged):
    """A Detection that also keeps the model's reply, which an evaluation stores."""

    reply: Reply


def untraced(detection: Detection) -> Detection:
    """Return a plain Detection, without the scores of its parts and the model's reply."""
    return Detection(**{each.name: getattr(detection, each.name) for each in fields(Detection)})


def scored(response: str, span: Span, score: float) -> DetectedSpan:
    """Return a part of the response that has one score throughout."""
    return DetectedSpan(span.start, span.end, response[span.start : span.end], agreement=score, score=score)


def failed(failure: str, error: object) -> Detection:
    """Return the result for a row that got no verdict."""
    return Detection(status="error", failure=failure, error=str(error))


def of_quotes(response: str, located: Located) -> Detection:
    """Return the verdict that a list of quotes gives. A quote that is found nowhere still flags the row."""
    return Detection(
        status="hallucinated" if located.spans or located.unlocated else "clean",
        spans=tuple(DetectedSpan(start, end, response[start:end]) for start, end in located.spans),
        unlocated=tuple(located.unlocated),
        ambiguous=tuple(located.ambiguous),
    )
