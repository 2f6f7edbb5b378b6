"""Labels that say yes or no of a whole response, in a column or as Label Studio's choices."""

from collections.abc import Iterable, Iterator
from typing import Any

import jmespath

from sopo.core.errors import InputError
from sopo.data.fields import BOOLEANS
from sopo.data.userfiles.columns import plain
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import Record

_VERDICTS = dict.fromkeys(("hallucinated", "hallucination", "unfaithful", "unsupported"), True)
_VERDICTS |= dict.fromkeys(("faithful", "supported", "grounded", "clean", "nothallucinated"), False)
# What yes means under a name. Under any other, such as `helpful`, it says nothing of support.
_ASKS = _VERDICTS | dict.fromkeys(("faithfulness", "groundedness"), False) | {"label": True, "labels": True}
_ANSWERS = BOOLEANS | {"yes": True, "no": False}
_RESULTS = jmespath.compile("([?!was_cancelled && ground_truth] || [?!was_cancelled])[].result[]")
_CHOICES = jmespath.compile("[?value.choices].[from_name, to_array(value.choices)]")


class CaseLabels:
    def __init__(self, file: UserFile) -> None:
        self._file = file
        named = (key for key in file.columns.keys if _asked(key) in _ASKS)
        self._column = None if file.columns.has("spans") else next(named, None)
        self.meanings: dict[str, bool] = {}  # of the labels that were read, for the user to check

    def are_in(self, records: Iterable[Record]) -> bool:
        """Whether some row has such a label, and none has a span."""
        found = False
        for record in records:
            key, value = self._get(record)
            if isinstance(value, list) and (not all(map(_is_annotation, value)) or _regions(value)):
                return False
            found = found or any(_verdict(*pair) is not None for pair in _given(key, value))
        return found

    def read(self, record: Record) -> bool:
        key, value = self._get(record)
        verdicts = {f"{name}={label}": _verdict(name, label) for name, label in _given(key, value)}
        known = {label: verdict for label, verdict in verdicts.items() if verdict is not None}
        if len(set(known.values())) != 1:
            cause = "its labels differ" if known else f"`{key}` must be yes or no, as in other rows"
            raise InputError(f"{record.place}: {cause}; it has {', '.join(verdicts) or 'none':.120}")
        self.meanings |= known
        return any(known.values())

    def choices(self, record: Record) -> list[str]:
        """Those in Label Studio's annotations, whatever they mean."""
        return [str(choice) for _, choice in _choices(self._get(record)[1])]

    def _get(self, record: Record) -> tuple[str, Any]:
        if self._column:
            return self._column, record.row.get(self._column)
        return self._file.get(record, "spans", nested=True)


def _is_annotation(item: Any) -> bool:
    return isinstance(item, dict) and "result" in item


def _regions(annotations: list[Any]) -> Any:
    return jmespath.search("[?value.start != null]", _RESULTS.search(annotations))


def _choices(annotations: Any) -> Iterator[tuple[str, Any]]:
    for name, choices in _CHOICES.search(_RESULTS.search(annotations)) or ():
        yield from ((str(name or "choice"), choice) for choice in choices)


def _given(key: str, value: Any) -> Iterable[tuple[str, Any]]:
    """Each label, after the name of its column or of its control."""
    return _choices(value) if isinstance(value, list) else [(key, value)]


def _asked(name: str) -> str:
    return plain(name).removeprefix("is")


def _verdict(name: str, label: Any) -> bool | None:
    answer = _ANSWERS.get(str(label).strip().casefold())
    if answer is None:
        return _VERDICTS.get(plain(str(label)))
    return answer == _ASKS[_asked(name)] if _asked(name) in _ASKS else None
