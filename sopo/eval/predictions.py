"""Anyone's predictions: offsets, quotes or case labels."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.answer import KEY, parse_answer
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import Row, read_jsonl
from sopo.core.locate import locate
from sopo.data.fields import read_id, read_spans, read_string

_LIST_KEYS = ("pred_spans", "pred", "spans", "quotes", KEY)
_LABEL_KEYS = ("predicted_label", "label")


@dataclass(frozen=True)
class Prediction:
    spans: tuple[Span, ...] | None  # None for a bare case label
    positive: bool
    unlocated: int = 0
    failure: str | None = None  # the kind, if the detector gave no answer
    tokens: int | None = None  # the answer's length, if the file says


def read_prediction(row: Row, example: Example, place: str) -> Prediction:
    if row.get("error") or row.get("status") == "error":
        return Prediction((), False, failure=str(row.get("failure") or "unparsable"))
    key = next((key for key in (*_LIST_KEYS, *_LABEL_KEYS, "output") if key in row), None)
    if key is None:
        known = ", ".join((*_LIST_KEYS, *_LABEL_KEYS, "output"))
        raise InputError(f"{place}: no prediction; expected one of {known}")
    value = row[key]
    if key == "output" and value is not None:
        quotes = parse_answer(read_string(value, key, place)).quotes
        value = None if quotes is None else list(quotes)
    if value is None:
        return Prediction(None if key in _LABEL_KEYS else (), False, failure="unparsable")
    if key in _LABEL_KEYS:
        if value not in (0, 1):
            raise InputError(
                f"{place}: `{key}` must be 1 or true (hallucinated), or 0 or false, not {value!r:.40}"
            )
        return Prediction(None, bool(value))
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        located = locate(example.response, value)
        return Prediction(located.spans, True, len(located.unlocated))
    spans = read_spans(value, example.response, place)
    unlocated = len(row["unlocated"]) if isinstance(row.get("unlocated"), list) else 0
    return Prediction(spans, bool(spans or unlocated), unlocated)


def read_predictions(
    path: Path, examples: Sequence[Example], partial: bool, ignored: Container[str] = ()
) -> tuple[dict[str, Prediction], int]:
    """Predictions by id, and how many rows had an id that is not among `examples`."""
    by_id = {example.id: example for example in examples}
    places: dict[str, str] = {}
    predictions = {}
    for place, row in read_jsonl(path):
        name = read_id(row, "id", place)
        if places.setdefault(name, place) != place:
            raise InputError(f"{place}: id {name} is also at {places[name]}")
        if name in by_id:
            predictions[name] = read_prediction(row, by_id[name], place)
            if type(row.get("tokens")) is int:
                predictions[name] = replace(predictions[name], tokens=row["tokens"])
    missing = [name for name in by_id if name not in places]
    unknown = [name for name in places if name not in by_id and name not in ignored]
    if not predictions:
        raise InputError(
            f"{path}: none of its {len(places):,} ids is in this split; check --data and --split"
        )
    if (missing or unknown) and not partial:
        faults = [*_count(missing, "missing"), *_count(unknown, "not in this split")]
        raise InputError(f"{path}: {' and '.join(faults)}; pass --partial to score the rest")
    if len({prediction.spans is None for prediction in predictions.values() if not prediction.failure}) > 1:
        raise InputError(f"{path}: some rows have spans and others only a case label")
    return predictions, len(unknown)


def _count(ids: list[str], fault: str) -> Iterable[str]:
    if ids:
        shown = ", ".join(ids[:3]) + (", ..." if len(ids) > 3 else "")
        yield f"{len(ids):,} {'id is' if len(ids) == 1 else 'ids are'} {fault} ({shown})"
