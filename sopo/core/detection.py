"""A detector's verdict on one response."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from sopo.core.chat import Reply
from sopo.core.locate import Located

Status = Literal["clean", "hallucinated", "error"]
UNREAD = ("request", "too_long")  # the failures of a row that the model never read


@dataclass(frozen=True)
class DetectedSpan:
    """Half-open offsets into the response, in code points."""

    start: int
    end: int
    text: str
    agreement: float = 1.0  # each of its characters was flagged by at least this share of the samples,
    # or for a verdict its probability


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

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        values = {key: item for key, item in asdict(self).items() if key != "id" or item is not None}
        return {key: list(item) if isinstance(item, tuple) else item for key, item in values.items()}


@dataclass(frozen=True, kw_only=True)
class Traced(Detection):
    """With what the model wrote, which an evaluation keeps."""

    reply: Reply
    sentences: tuple[DetectedSpan, ...] | None = None  # every one that was judged, flagged or not


def untraced(detection: Detection) -> Detection:
    return Detection(**{each.name: getattr(detection, each.name) for each in fields(Detection)})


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
    values = {name: row[name] for name in Detection.__dataclass_fields__ if name != "id"}
    values |= {name: tuple(row[name]) for name in ("unlocated", "ambiguous")}
    values["spans"] = tuple(DetectedSpan(**span) for span in row["spans"])
    return Detection(**values)


def pieces(response: str, detection: Detection) -> list[tuple[str, DetectedSpan | None]]:
    """The whole response, cut where its spans begin and end."""
    parts: list[tuple[str, DetectedSpan | None]] = []
    done = 0
    for span in detection.spans:
        parts += [(response[done : span.start], None), (span.text, span)]
        done = span.end
    return [*parts, (response[done:], None)]
