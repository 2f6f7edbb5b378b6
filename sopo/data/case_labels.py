"""Reads labels that say yes or no of a whole response, in a column or as Label Studio's choices."""

from collections.abc import Iterable, Iterator
from typing import Any

import jmespath

from sopo.core.errors import InputError
from sopo.data.meanings import QUALITIES, VERDICTS, Meanings, asked, is_answer
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import Record

_RESULTS = jmespath.compile("([?!was_cancelled && ground_truth] || [?!was_cancelled])[].result[]")
_CHOICES = jmespath.compile("[?value.choices].[from_name, to_array(value.choices)]")


class CaseLabels:
    def __init__(self, file: UserFile, meanings: Meanings) -> None:
        self._file, self._meanings = file, meanings
        keys = file.columns.keys
        self._columns = [key for key in keys if asked(key) in VERDICTS]
        if not (self._columns or file.columns.has("spans")):
            self._columns = [key for key in keys if asked(key) in QUALITIES]
        self._columns += [key for key in keys if plain(key) == "label"]
        self.read_as: dict[str, bool] = {}  # the labels that were read, for the user to check

    def are_in(self, records: Iterable[Record]) -> bool:
        """Tells whether some row has such a label, and none has a span."""
        found = False
        for record in records:
            value = self._file.get(record, "spans", nested=True)[1]
            if isinstance(value, list) and (not all(map(_is_annotation, value)) or _regions(value)):
                return False
            is_bare = not isinstance(value, list) and is_answer(value)
            found = found or is_bare or bool(self._verdicts(record))
        return found

    def read(self, record: Record) -> bool:
        """Returns whether a row is labelled as hallucinated."""
        known, labels = self._verdicts(record), self._labels(record)
        bare = [(name, label) for name, label in labels if is_answer(label)]
        if bare and not known:
            name, label = bare[0]
            cause = f"`{name}` is {label}, which may mean hallucinated or supported"
            raise self._meanings.unknown(record.place, cause, str(label))
        if len(set(known.values())) != 1:
            cause = "its labels differ" if known else "its label must be yes or no, as in other rows"
            shown = ", ".join(f"{name}={label}" for name, label in labels) or "none"
            raise InputError(f"{record.place}: {cause}; it has {shown:.120}")
        self.read_as |= known
        return any(known.values())

    def check_against_spans(self, record: Record, has_spans: bool) -> None:
        """Refuses a row whose label for the whole response says, or may say, otherwise than its spans."""
        known = self._verdicts(record)
        if against := [label for label, verdict in known.items() if verdict != has_spans]:
            cause = "has a span" if has_spans else "has no span, and would count as faithful"
            raise InputError(f"{record.place}: it is labelled {against[0]:.80}, but {cause}; correct either")
        choices = list(_choices(self._file.get(record, "spans", nested=True)[1]))
        if choices and not (known or has_spans):
            choice = str(choices[0][1])
            cause = f"it has no span, and the meaning of its choice `{choice:.60}` is unknown"
            raise self._meanings.unknown(record.place, cause, choice)

    def _verdicts(self, record: Record) -> dict[str, bool]:
        """Returns each label of known meaning, as NAME=LABEL, and whether it means hallucinated."""
        found = {
            f"{name}={label}": self._meanings.verdict(name, label) for name, label in self._labels(record)
        }
        return {label: verdict for label, verdict in found.items() if verdict is not None}

    def _labels(self, record: Record) -> list[tuple[str, Any]]:
        """Lists a row's labels, each with the name of its column or control."""
        key, value = self._file.get(record, "spans", nested=True)
        cells = {name: record.row.get(name) for name in self._columns} | {key: value}
        if record.row.get("annotation_id"):  # Label Studio's short exports give each control a column
            used = self._file.columns.used_in(record.row)
            texts = {name: cell for name, cell in record.row.items() if isinstance(cell, str)}
            cells |= {
                name: text for name, text in texts.items() if name not in used and plain(text) in VERDICTS
            }
        single = [(name, cell) for name, cell in cells.items() if isinstance(cell, str | int | float)]
        return [*((name, cell) for name, cell in single if cell != ""), *_choices(value)]


def _is_annotation(item: Any) -> bool:
    return isinstance(item, dict) and "result" in item


def _regions(annotations: list[Any]) -> Any:
    return jmespath.search("[?value.start != null]", _RESULTS.search(annotations))


def _choices(annotations: Any) -> Iterator[tuple[str, Any]]:
    for name, choices in _CHOICES.search(_RESULTS.search(annotations)) or ():
        yield from ((str(name or "choice"), choice) for choice in choices)
