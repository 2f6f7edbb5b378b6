"""A detector's verdict on one response."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from sopo.core.chat import Reply
from sopo.core.example import Span
from sopo.core.locate import Located

Status = Literal["clean", "hallucinated", "error"]
_OPTIONAL = ("id", "score", "evidence")
UNREAD = ("request", "too_long")  # the failures of a row that the model never read


@dataclass(frozen=True)
class DetectedSpan:
    """Half-open offsets into the response, in code points."""

    start: int
    end: int
    text: str
    agreement: float = 1.0  # each of its characters was flagged by at least this share of the samples,
    # or with at least this probability
    score: float | None = field(default=None, compare=False)  # the highest of them, if the model gives one
    evidence: str | None = field(default=None, compare=False)  # the context's closest sentence


@dataclass(frozen=True, kw_only=True)
class Detection:
    status: Status
    spans: tuple[DetectedSpan, ...] = ()
    unlocated: tuple[str, ...] = ()  # quotes that are not in the response
    ambiguous: tuple[str, ...] = ()  # quotes that occur more often than they were given
    reasoning: str = ""
    windows: int = 1  # parts in which the context was read
    failure: str | None = None  # input, no_context, too_long, request or unparsable
    error: str | None = None
    id: str | None = field(default=None, compare=False)  # the row's, if the caller gave one
    score: float | None = field(default=None, compare=False)  # the highest of any text, flagged or not

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return asdict(self, dict_factory=_plain)


def _plain(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    given = ((key, item) for key, item in pairs if item is not None or key not in _OPTIONAL)
    return {key: list(item) if isinstance(item, tuple) else item for key, item in given}


@dataclass(frozen=True, kw_only=True)
class Judged(Detection):
    """With every part of the response that got a score, flagged or not, in order."""

    parts: tuple[DetectedSpan, ...] | None = None

    @classmethod
    def of(cls, spans: Sequence[DetectedSpan], parts: Sequence[DetectedSpan], **others: Any) -> Self:
        score = max((part.score or 0.0 for part in parts), default=0.0)
        status: Status = "hallucinated" if spans else "clean"
        return cls(status=status, spans=tuple(spans), parts=tuple(parts), score=score, **others)


@dataclass(frozen=True, kw_only=True)
class Traced(Judged):
    """With what the model wrote, which an evaluation keeps."""

    reply: Reply


def untraced(detection: Detection) -> Detection:
    return Detection(**{each.name: getattr(detection, each.name) for each in fields(Detection)})


def scored(response: str, span: Span, score: float) -> DetectedSpan:
    return DetectedSpan(*span, response[span.start : span.end], score, score)


def failed(failure: str, error: object) -> Detection:
    return Detection(status="error", failure=failure, error=str(error))


def of_quotes(response: str, located: Located) -> Detection:
    return Detection(
        status="hallucinated" if located.spans or located.unlocated else "clean",
        spans=tuple(DetectedSpan(start, end, response[start:end]) for start, end in located.spans),
        unlocated=tuple(located.unlocated),
        ambiguous=tuple(located.ambiguous),
    )


def from_dict(row: dict[str, Any]) -> Detection:
    values = {name: row[name] for name in Detection.__dataclass_fields__ if name not in _OPTIONAL}
    values |= {name: tuple(row[name]) for name in ("unlocated", "ambiguous")}
    values["spans"] = tuple(DetectedSpan(**span) for span in row["spans"])
    return Detection(**values, score=row.get("score"))
