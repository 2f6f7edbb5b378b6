"""Anyone's predictions: offsets, quotes or case labels."""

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
_KEYS = (
    "pred_spans",
    "predicted_spans",
    "pred",
    "spans",
    "quotes",
    KEY,
    *_LABEL_KEYS,
    "output",
)  # best first
_SCORE_KEYS = ("predicted_score", "score")
_GOLD_KEYS = ("spans", "label")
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
        """As a whole. No answer is never a right one."""
        return not self.failure and self.positive == example.hallucinated


def read_prediction(row: JsonObject, example: Example, place: str) -> Prediction:
    if row.get("error") or row.get("status") == "error":
        return Prediction((), False, failure=str(row.get("failure") or "unparsable"))
    score, given = _score(row), [row[key] for key in _SCORE_KEYS if key in row]
    if given and row.keys().isdisjoint(_KEYS):
        if score is not None:
            return Prediction(None, score >= UNTUNED_THRESHOLD, score=score)
        if given[0] in (None, ""):
            return Prediction(None, False, failure="unparsable")
    return replace(_read_answer(row, example, place), score=score)


def _score(row: JsonObject) -> float | None:
    """One that is no probability may mean anything, so it is left out."""
    value = next((row[key] for key in _SCORE_KEYS if key in row), None)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value <= 1 else None


def _read_answer(row: JsonObject, example: Example, place: str) -> Prediction:
    if (key := next((key for key in _KEYS if key in row), None)) is None:
        raise InputError(
            f"{place}: no prediction; expected one of {', '.join(_KEYS)}, or a score from 0 to 1"
        )
    value = row[key]
    if key == "output" and value is not None:
        quotes = parse_answer(read_string(value, key, place), shown=example.shown).quotes
        is_cut = row.get("cut") or not NORMAL_END.fullmatch(str(row.get("finish_reason") or "").lower())
        value = None if quotes is None or is_cut else without_placeholders(quotes, example.response)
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
    table = UserTable(path, FileOptions(given_by="nothing"), {name: (name,) for name in _FIELDS})
    rows = _without_gold(list(_rows(table, by_id)), by_id, path, _unread_columns(table))
    for place, row in rows:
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
    unscored = [name for name, each in predictions.items() if each.score is None and not each.failure]
    if unscored and any(each.score is not None for each in predictions.values()):
        say(f"{places[unscored[0]]} has no score from 0 to 1, so the file's scores are left out")
    return predictions, len(unknown)


def _unread_columns(table: UserTable) -> list[str]:
    """The columns that hold none of a prediction's fields."""
    unread: dict[str, None] = {}
    for record in table.whole_rows():
        read = table.columns.used_in(record.row)
        unread |= dict.fromkeys(name for name in record.row if name not in read)
    return list(unread)


def _rows(table: UserTable, ids: Container[str]) -> Iterator[Placed]:
    """Under our own names, with what a spreadsheet holds as text turned back into values."""
    names = list(filter(table.columns.has, _FIELDS))
    for record in table.whole_rows():
        found = {name: table.get(record, name, nested=name != "output") for name in names}
        row = {name: value for name, (key, value) in found.items() if key in record.row}
        blank = [name for name in _KEYS if row.get(name) == ""]
        row = {name: value for name, value in row.items() if name not in blank}
        if blank and row.keys().isdisjoint(_KEYS):
            row[blank[0]] = None
        for name in (*_LABEL_KEYS, "cut", "error"):
            if isinstance(word := row.get(name), str):
                row[name] = _WORDS.get(word.strip().lower(), word)
        for name in _SCORE_KEYS:
            if isinstance(word := row.get(name), str):
                with suppress(ValueError):
                    row[name] = float(word.replace(",", "."))
        name = table.id_of(record) or ""
        whole = name.removesuffix(".0")  # as data frames write 7
        yield record.place, row | {"id": whole if name not in ids and whole in ids else name or None}


def _without_gold(
    rows: list[Placed], examples: Mapping[str, Example], path: Path, unread: list[str]
) -> list[Placed]:
    """A copy of the labelled file still has its labels, which are known by being right on every row.

    They are refused if the prediction may be in one of the `unread` columns.
    """
    known = [(place, row, examples[row["id"]]) for place, row in rows if row["id"] in examples]
    if not known or any({"format_version", "status"} <= row.keys() for _, row, _ in known):  # our own
        return rows
    gold = [key for key in _GOLD_KEYS if all(_is_right(key, *each) for each in known)]
    others = {
        key
        for _, row, e in known
        for key in _KEYS
        if key not in gold and row.get(key, e.response) != e.response
    }
    if any(_score(row) is not None for _, row, _ in known):
        others.add("score")
    advice = f"Put the prediction in one of {', '.join(key for key in _KEYS if key not in _GOLD_KEYS)}"
    if gold and not others and unread:
        raise InputError(
            f"{path}: `{gold[0]}` holds the gold labels, and no prediction is read from "
            f"{', '.join(unread):.200}. {advice}"
        )
    rivals = [name for name in unread if name.casefold().startswith("predict")]
    if rivals and others and others <= set(_GOLD_KEYS):
        raise InputError(f"{path}: either `{min(others)}` or `{rivals[0]}` may be the prediction. {advice}")
    return [(place, {k: v for k, v in row.items() if not (others and k in gold)}) for place, row in rows]


def _is_right(key: str, place: str, row: JsonObject, example: Example) -> bool:
    try:
        found = read_prediction({key: row.get(key)}, example, place)
    except InputError:
        return False
    return found.judges_rightly(example) and found.spans in (None, example.spans)


def _count(ids: list[str], fault: str) -> Iterable[str]:
    if ids:
        shown = ", ".join(ids[:3]) + (", ..." if len(ids) > 3 else "")
        yield f"{len(ids):,} {'id is' if len(ids) == 1 else 'ids are'} {fault} ({shown})"
