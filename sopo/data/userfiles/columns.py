"""Which column holds which of our fields."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.record import FileOptions

# Best first. DeepEval's `context` is the ideal one, and its `retrieval_context` the one that was used.
ALIASES: dict[str, tuple[str, ...]] = {
    "id": ("id",),
    "context": ("retrieval_context", "retrieved_contexts", "contexts", "context", "source_info", "passages"),
    "response": ("response", "actual_output", "generated_answer", "llm_answer", "answer", "output"),
    "question": ("question", "user_input", "input", "query"),
}
LABEL_ALIASES: dict[str, tuple[str, ...]] = {
    "spans": ("spans", "hallucination_labels", "labels", "annotations", "entities", "label"),
    "split": ("split",),
    "source_id": ("source_id",),
    "task": ("task", "task_type"),
}
OWN_FIELDS = {"id", "context", "response", "spans"}
# Beside one of these, `answer` is as likely to be the reference.
_GENERATED = re.compile(
    r"output|completion|generation|pred(iction)?|reply|result"
    r"|(predicted|generated|model|llm|rag|bot|assistant|system)(answer|output|response|text|reply)"
)


def plain(name: str) -> str:
    """`actual_output`, `actualOutput` and `Actual Output` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def _root(expression: str) -> str:
    return re.split(r"[.\[]", expression)[0]


def names_of(field: str, mapping: Mapping[str, str]) -> set[str]:
    names = [mapping[field], _root(mapping[field])] if field in mapping else ALIASES[field]
    return set(map(plain, names)) - {""}


def count_known(cells: Iterable[str], mapping: Mapping[str, str]) -> int:
    found = {plain(cell) for cell in cells if len(cell) < 200}
    return sum(not found.isdisjoint(names_of(field, mapping)) for field in ALIASES)


class Columns:
    """Chosen once for a file, from its rows' sets of keys, and those that ever hold a value."""

    def __init__(
        self,
        name: str,
        shapes: Collection[Sequence[str]],
        filled: Collection[str],
        aliases: Mapping[str, Sequence[str]],
        options: FileOptions,
    ) -> None:
        self._name, self._shapes, self._options = name, shapes, options
        self.keys = list(dict.fromkeys(key for shape in shapes for key in shape))
        self.notices: list[str] = []
        self._columns: dict[str, list[str]] = {}
        self._paths: dict[str, Any] = {}
        for field, expression in options.mapping.items():
            self._map(field, expression)
        for field in aliases.keys() - options.mapping.keys():
            self._columns[field] = self._choose(field, aliases[field], filled)
        self.notices.sort()

    def has(self, field: str) -> bool:
        return field in self._paths or bool(self._columns.get(field))

    def require(self, field: str) -> None:
        if not self.has(field):
            raise self.fault(f"no column for the {field}; use {self._options.spell(field, 'COLUMN')}")

    def fault(self, cause: str) -> InputError:
        shown = ", ".join(f"`{key:.40}`" for key in self.keys[:30]) or "no fields"
        return InputError(f"{self._name}: {cause}. Its rows have {shown}")

    def get(self, row: Row, field: str, is_cells: bool) -> tuple[str, Any]:
        """The column's name, and its value; None for a missing one, or for a data frame's NaN."""
        if field in self._paths:
            key = self._paths[field].expression
            nested = {name: decode_cell(cell) if name in key else cell for name, cell in row.items()}
            try:
                value = self._paths[field].search(nested if is_cells else row)
            except (JMESPathError, TypeError, RecursionError):
                value = None  # this row has another form
        else:
            columns = self._columns.get(field) or []
            key = next((key for key in columns if key in row), columns[0] if columns else field)
            value = row.get(key) if columns else None
        return key, None if isinstance(value, float) and value != value else value

    def _map(self, field: str, expression: str) -> None:
        loose = [key for key in self.keys if key.strip().casefold() == expression.casefold()]
        if not expression or loose:
            self._columns[field] = [expression] if expression in loose else loose if expression else []
            return
        try:
            self._paths[field] = jmespath.compile(expression)
        except JMESPathError:
            raise self.fault(f"`{expression}` is neither a column nor a JMESPath expression") from None
        if _root(expression).isidentifier() and _root(expression) not in self.keys:
            raise self.fault(f"no column `{_root(expression)}` for the {field}")

    def _choose(self, field: str, aliases: Sequence[str], filled: Collection[str]) -> list[str]:
        """Rows may differ in their names. A column that ever stands beside a better one is never used."""
        if not aliases:
            return [field]
        found = [key for alias in aliases for key in self.keys if plain(key) == plain(alias)]
        found.sort(key=lambda key: (field == "context" and key not in filled, field == "id" and key != "id"))
        chosen: list[str] = []
        for key in found:
            better = next((other for other in chosen if self._together(key, other)), None)
            if better is None:
                chosen.append(key)
            elif plain(key) == plain(better) and field != "id":
                raise self._ambiguous(field, better, key)
            else:
                advice = self._options.spell(field, key)
                self.notices.append(f"The {field} is `{better}`, not `{key}`; {advice} changes that")
        for key in (key for key in chosen if plain(key) == "answer"):
            for other in self.keys:
                if _GENERATED.fullmatch(plain(other)) and self._together(key, other):
                    raise self._ambiguous(field, key, other)
        return chosen

    def _together(self, key: str, other: str) -> bool:
        return any(key in shape and other in shape for shape in self._shapes)

    def _ambiguous(self, field: str, key: str, other: str) -> InputError:
        advice = self._options.spell(field, "COLUMN")
        return InputError(f"{self._name}: the {field} could be `{key}` or `{other}`; use {advice}")
