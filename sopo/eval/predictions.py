"""Anyone's predictions: offsets, quotes or case labels."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.answer import KEY, parse_answer
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import Row
from sopo.core.locate import locate
from sopo.data.fields import read_id, read_spans, read_string
from sopo.data.userfiles.columns import ALIASES
from sopo.data.userfiles.record import FileOptions
from sopo.data.userfiles.table import UserTable

_LABEL_KEYS = ("predicted_label", "label")
_KEYS = ("pred_spans", "pred", "spans", "quotes", KEY, *_LABEL_KEYS, "output")  # best first
_GOLD_KEYS = ("spans", "label")
_NOTES = ("id", "status", "error", "failure", "unlocated", "tokens", "cut")
_TEXTS = tuple(name for name in (*ALIASES["context"], *ALIASES["response"]) if name != "output")
_WORDS = {"true": 1, "1": 1, "1.0": 1, "false": 0, "0": 0, "0.0": 0}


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
    keys = [key for key in _KEYS if key in row and not (key == "output" and row[key] == example.response)]
    if not keys:
        raise InputError(f"{place}: no prediction; expected one of {', '.join(_KEYS)}")
    own = [key for key in keys if key not in _GOLD_KEYS]
    if not own or keys[0] == own[0] or "status" in row:
        return _read_key(row, keys[0], example, place)
    other = _read_key(row, own[0], example, place)
    if any(name in row for name in _TEXTS):  # a copy of the labelled file, whose labels are the gold ones
        return other
    first = _read_key(row, keys[0], example, place)
    if first.positive != other.positive and not other.failure:
        raise InputError(
            f"{place}: `{keys[0]}` and `{own[0]}` disagree; leave out the one that is the gold label"
        )
    return other if other.failure and first.positive and first.spans == example.spans else first


def _read_key(row: Row, key: str, example: Example, place: str) -> Prediction:
    value = row[key]
    if key == "output" and value is not None:
        quotes = parse_answer(read_string(value, key, place), shown=example.shown).quotes
        value = None if quotes is None or row.get("cut") else list(quotes)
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
    for place, row in _rows(path):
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


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Under our own names, with what a spreadsheet holds as text turned back into values."""
    fields = {name: (name,) for name in (*_KEYS, *_NOTES, *_TEXTS)}
    table = UserTable(path, FileOptions(given_by="nothing"), fields)
    names = list(filter(table.columns.has, fields))
    for record in table.whole_rows():
        found = {name: table.get(record, name, nested=name not in (*_TEXTS, "output")) for name in names}
        row = {
            name: None if value == "" else value for name, (key, value) in found.items() if key in record.row
        }
        for name in (*_LABEL_KEYS, "cut"):
            if isinstance(word := row.get(name), str):
                row[name] = _WORDS.get(word.strip().lower(), word)
        yield record.place, row | {"id": table.id_of(record)}


def _count(ids: list[str], fault: str) -> Iterable[str]:
    if ids:
        shown = ", ".join(ids[:3]) + (", ..." if len(ids) > 3 else "")
        yield f"{len(ids):,} {'id is' if len(ids) == 1 else 'ids are'} {fault} ({shown})"
