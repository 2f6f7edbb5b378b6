"""Reads anyone's predictions, whether they are offsets, quotes, case labels or scores."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.answer import KEY, parse_answer, without_placeholders
from sopo.core.chat import NORMAL_END
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import JsonObject
from sopo.core.locate import locate
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.data.fields import BOOLEANS, read_id, read_spans, read_string
from sopo.data.tables import Placed
from sopo.data.userfiles.record import FileOptions
from sopo.data.userfiles.table import UserTable

_LABEL_KEYS = ("predicted_label", "label")
# The columns that may hold the prediction. The first that a row has is read.
_KEYS = (
    "pred_spans",
    "predicted_spans",
    "pred",
    "spans",
    "quotes",
    KEY,
    *_LABEL_KEYS,
    "output",
)
_SCORE_KEYS = ("predicted_score", "score")
_GOLD_KEYS = ("spans", "label")  # these may hold the gold labels instead
_NOTES = ("format_version", "id", "status", "error", "failure", "unlocated", "tokens", "cut", "finish_reason")
_FIELDS = (*_KEYS, *_SCORE_KEYS, *_NOTES)
_WORDS = BOOLEANS | {"none": None, "null": None}


@dataclass(frozen=True)
class Prediction:
    spans: tuple[Span, ...] | None  # None for a bare case label
    positive: bool
    unlocated: int = 0
    failure: str | None = None  # the kind, if the detector gave no answer
    tokens: int | None = None  # the answer's length, if the file says
    score: float | None = None  # from 0 to 1; higher is more likely hallucinated

    def judges_rightly(self, example: Example) -> bool:
        """Tell whether the verdict on the whole response is right. A missing answer is always wrong."""
        return not self.failure and self.positive == example.hallucinated


def read_predictions(
    path: Path, examples: Sequence[Example], partial: bool, ignored: Container[str] = ()
) -> tuple[dict[str, Prediction], int]:
    """Return a file's predictions by id, and how many of its ids are neither examples' nor `ignored`.

    Unless `partial` is set, the file must have exactly the ids of the examples.
    """
    by_id = {example.id: example for example in examples}
    table = UserTable(path, FileOptions(given_by="nothing"), {name: (name,) for name in _FIELDS})
    rows = _without_gold(list(_rows(table, by_id)), by_id, path, _unread_columns(table))
    places: dict[str, str] = {}
    predictions = {}
    for place, row in rows:
        name = read_id(row, "id", place)
        if places.setdefault(name, place) != place:
            raise InputError(f"{place}: id {name} is also at {places[name]}")
        if name in by_id:
            tokens = row["tokens"] if type(row.get("tokens")) is int else None
            predictions[name] = replace(read_prediction(row, by_id[name], place), tokens=tokens)

    if not predictions:
        raise InputError(
            f"{path}: none of its {len(places):,} ids is in this split; check --data and --split"
        )
    missing = [name for name in by_id if name not in places]
    unknown = [name for name in places if name not in by_id and name not in ignored]
    if (missing or unknown) and not partial:
        faults = {"missing": missing, "not in this split": unknown}
        described = [_describe_ids(ids, fault) for fault, ids in faults.items() if ids]
        raise InputError(f"{path}: {' and '.join(described)}; pass --partial to score the rest")
    answers = {name: each for name, each in predictions.items() if not each.failure}
    if len({answer.spans is None for answer in answers.values()}) > 1:
        raise InputError(f"{path}: some rows have spans and others only a case label")
    unscored = [name for name, answer in answers.items() if answer.score is None]
    if unscored and any(each.score is not None for each in predictions.values()):
        say(f"{places[unscored[0]]} has no score from 0 to 1, so the file's scores are left out")
    return predictions, len(unknown)


def read_prediction(row: JsonObject, example: Example, place: str) -> Prediction:
    """Read one row's prediction for its example. `place` names the row in messages."""
    if row.get("error") or row.get("status") == "error":
        return Prediction((), False, failure=str(row.get("failure") or "unparsable"))
    score, score_key = _score(row), _first_key(row, _SCORE_KEYS)
    if score_key and not _first_key(row, _KEYS):  # the score is the whole prediction
        if score is not None:
            return Prediction(None, score >= UNTUNED_THRESHOLD, score=score)
        if row[score_key] in (None, ""):
            return Prediction(None, False, failure="unparsable")
    return replace(_read_answer(row, example, place), score=score)


def _first_key(row: JsonObject, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in row), None)


def _score(row: JsonObject) -> float | None:
    """Return the row's score if it is a probability. Any other number might mean anything."""
    key = _first_key(row, _SCORE_KEYS)
    value = row[key] if key else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value <= 1 else None


def _read_answer(row: JsonObject, example: Example, place: str) -> Prediction:
    key = _first_key(row, _KEYS)
    if key is None:
        raise InputError(
            f"{place}: no prediction; expected one of {', '.join(_KEYS)}, or a score from 0 to 1"
        )
    value = row[key]
    if key in _LABEL_KEYS:
        return _read_label(value, key, place)
    if key == "output" and value is not None:
        value = _quotes_in_output(row, example, place)
    if value is None:
        return Prediction((), False, failure="unparsable")
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        located = locate(example.response, value)
        return Prediction(located.spans, True, len(located.unlocated))
    spans = read_spans(value, example.response, place)
    unlocated = len(row["unlocated"]) if isinstance(row.get("unlocated"), list) else 0
    return Prediction(spans, bool(spans or unlocated), unlocated)


def _read_label(value: object, key: str, place: str) -> Prediction:
    if value is None:
        return Prediction(None, False, failure="unparsable")
    if value not in (0, 1):
        raise InputError(
            f"{place}: `{key}` must be 1 or true (hallucinated), or 0 or false, not {value!r:.40}"
        )
    return Prediction(None, bool(value))


def _quotes_in_output(row: JsonObject, example: Example, place: str) -> list[str] | None:
    """Return the list in a model's raw output, or None if it has none or was cut off."""
    quotes = parse_answer(read_string(row["output"], "output", place), shown=example.shown).quotes
    ending = str(row.get("finish_reason") or "").lower()
    if quotes is None or row.get("cut") or not NORMAL_END.fullmatch(ending):
        return None
    return without_placeholders(quotes, example.response)


def _unread_columns(table: UserTable) -> list[str]:
    """Return the columns that hold none of a prediction's fields."""
    unread: dict[str, None] = {}
    for record in table.whole_rows():
        read = table.columns.used_in(record.row)
        unread |= dict.fromkeys(name for name in record.row if name not in read)
    return list(unread)


def _rows(table: UserTable, ids: Container[str]) -> Iterator[Placed]:
    """Yield each row with its fields under SOPO's names."""
    fields = list(filter(table.columns.has, _FIELDS))
    for record in table.whole_rows():
        row = {}
        for field in fields:
            column, value = table.get(record, field, nested=field != "output")
            if column in record.row:
                row[field] = value
        name = table.id_of(record) or ""
        if name not in ids and name.removesuffix(".0") in ids:  # a data frame may write 7 as 7.0
            name = name.removesuffix(".0")
        yield record.place, _from_cells(row) | {"id": name or None}


def _from_cells(cells: JsonObject) -> JsonObject:
    """Turn what a spreadsheet holds as text back into values."""
    blank = [key for key in _KEYS if cells.get(key) == ""]
    row = {name: value for name, value in cells.items() if name not in blank}
    if blank and row.keys().isdisjoint(_KEYS):
        row[blank[0]] = None  # the detector gave no answer
    for name in (*_LABEL_KEYS, "cut", "error"):
        if isinstance(row.get(name), str):
            row[name] = _WORDS.get(row[name].strip().lower(), row[name])
    for name in _SCORE_KEYS:
        if isinstance(row.get(name), str):
            with suppress(ValueError):
                row[name] = float(row[name].replace(",", "."))
    return row


def _without_gold(
    rows: list[Placed], examples: Mapping[str, Example], path: Path, unread: list[str]
) -> list[Placed]:
    """Drop the gold labels from a file that is a copy of the labelled one, with predictions added.

    A column holds the gold labels if it is right on every row. The file is refused if the prediction may
    be in one of the `unread` columns, since scoring the labels against themselves would look perfect.
    """
    known = [(place, row, examples[row["id"]]) for place, row in rows if row["id"] in examples]
    is_our_own = any({"format_version", "status"} <= row.keys() for _, row, _ in known)
    if is_our_own or not known:
        return rows
    gold = [key for key in _GOLD_KEYS if all(_is_right(key, *each) for each in known)]
    candidates = set()  # the other columns that hold a prediction
    for _, row, example in known:
        # A column such as `output` may only repeat the response.
        candidates |= {
            key for key in _KEYS if key in row and key not in gold and row[key] != example.response
        }
        if _score(row) is not None:
            candidates.add("score")

    advice = f"Put the prediction in one of {', '.join(key for key in _KEYS if key not in _GOLD_KEYS)}"
    if not candidates:
        if gold and unread:
            raise InputError(
                f"{path}: `{gold[0]}` holds the gold labels, and no prediction is read from "
                f"{', '.join(unread):.200}. {advice}"
            )
        return rows
    rivals = [name for name in unread if name.casefold().startswith("predict")]
    if rivals and candidates <= set(_GOLD_KEYS):
        raise InputError(
            f"{path}: either `{min(candidates)}` or `{rivals[0]}` may be the prediction. {advice}"
        )
    return [(place, {key: value for key, value in row.items() if key not in gold}) for place, row in rows]


def _is_right(key: str, place: str, row: JsonObject, example: Example) -> bool:
    """Tell whether a row's column, read as a prediction, is exactly the example's label."""
    try:
        found = read_prediction({key: row.get(key)}, example, place)
    except InputError:
        return False
    return found.judges_rightly(example) and found.spans in (None, example.spans)


def _describe_ids(ids: list[str], fault: str) -> str:
    count = "1 id is" if len(ids) == 1 else f"{len(ids):,} ids are"
    shown = [*ids[:3], "..."] if len(ids) > 3 else ids
    return f"{count} {fault} ({', '.join(shown)})"
