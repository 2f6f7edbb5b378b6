"""Which column holds which of our fields."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.data.fields import NoContext
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.record import FileOptions

Aliases = Mapping[str, Sequence[str]]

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
# Beside a column that is plainly a model's, one of these is as likely to be the reference.
_VAGUE = ("answer", "response", "output")
_MAKER, _TEXT = "(model|llm|rag|ai|gpt|(chat)?bot|assistant|system)", "(answer|output|response|text|reply)"
_GENERATED = re.compile(rf"{_MAKER}?(pred(iction|icted)?|generat(ed|ion)|completion){_TEXT}?|{_MAKER}{_TEXT}")


def plain(name: str) -> str:
    """`actual_output`, `actualOutput` and `Actual Output` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def _root(expression: str) -> str:
    return re.split(r"[.\[]", expression)[0]


def known_names(aliases: Aliases, mapping: Mapping[str, str]) -> dict[str, set[str]]:
    """The plain names under which each field may stand in a header."""
    names = {**aliases, **{field: (given, _root(given)) for field, given in mapping.items()}}
    return {field: set(map(plain, each)) - {""} for field, each in names.items()}


class Columns:
    """Chosen once for a file, from its rows' sets of keys, and those that ever hold a value."""

    def __init__(
        self,
        name: str,
        shapes: Collection[Sequence[str]],
        filled: Collection[str],
        aliases: Aliases,
        options: FileOptions,
        paths: Mapping[str, str],
    ) -> None:
        self._name, self._shapes, self._options = name, shapes, options
        self.keys = list(dict.fromkeys(key for shape in shapes for key in shape))
        self.notices: list[str] = []
        self._columns: dict[str, list[str]] = {}
        paths = {field: path for field, path in paths.items() if field not in options.mapping}
        self._paths: dict[str, Any] = {field: jmespath.compile(path) for field, path in paths.items() if path}
        for field, expression in options.mapping.items():
            self._map(field, expression)
        for field in aliases.keys() - options.mapping.keys() - paths.keys():
            self._columns[field] = self._choose(field, aliases[field], filled)
        self.notices.sort()

    def has(self, field: str) -> bool:
        return field in self._paths or bool(self._columns.get(field))

    def expressions(self) -> dict[str, str]:
        return {field: path for field, path in self._options.mapping.items() if field in self._paths}

    def require(self, field: str) -> None:
        if not self.has(field):
            fault = self.fault(f"no column for the {field}{self._options.advise(field, 'COLUMN')}")
            raise NoContext(str(fault)) if field == "context" else fault

    def fault(self, cause: str) -> InputError:
        shown = ", ".join(f"`{key:.40}`" for key in self.keys[:30]) or "no fields"
        return InputError(f"{self._name}: {cause}. Its rows have {shown}")

    def get(self, row: Row, field: str, is_cells: bool) -> tuple[str, Any]:
        """The column's name, and its value; None for a missing one, or for a data frame's NaN."""
        if field in self._paths:
            key = self._paths[field].expression
            if is_cells:
                row = {name: decode_cell(cell) if name in key else cell for name, cell in row.items()}
            try:
                value = self._paths[field].search(row)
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
        if expression.isidentifier():
            raise self.fault(f"no column `{expression}` for the {field}")

    def _choose(self, field: str, aliases: Sequence[str], filled: Collection[str]) -> list[str]:
        """Rows may differ in their names. A column that ever stands beside a better one is never used."""
        if not aliases:
            return [field]
        found = [key for alias in aliases for key in self._unmapped() if plain(key) == plain(alias)]
        found = [key for key in found if key != "_id"]  # MongoDB's is a record
        found.sort(key=lambda key: (field == "context" and key not in filled, field == "id" and key != "id"))
        chosen: list[str] = []
        for key in found:
            better = next((other for other in chosen if self._together(key, other)), None)
            if better is None:
                chosen.append(key)
            elif plain(key) == plain(better) and field != "id":
                raise self._ambiguous(field, better, key)
            else:
                advice = self._options.advise(field, key, "to change that, use")
                self.notices.append(f"The {field} is `{better}`, not `{key}`{advice}")
        for key in (key for key in chosen if field == "response" and plain(key) in _VAGUE):
            rivals = ("output", "reply", "result") if plain(key) == "answer" else ()
            for other in self._unmapped():
                if (_GENERATED.fullmatch(plain(other)) or plain(other) in rivals) and self._together(
                    key, other
                ):
                    raise self._ambiguous(field, key, other)
        return chosen

    def _unmapped(self) -> list[str]:
        mapped = {name.casefold() for field, name in self._options.mapping.items() if field[:2] != "by"}
        return [key for key in self.keys if key.strip().casefold() not in mapped]

    def _together(self, key: str, other: str) -> bool:
        return any(key in shape and other in shape for shape in self._shapes)

    def _ambiguous(self, field: str, key: str, other: str) -> InputError:
        advice = self._options.advise(field, "COLUMN")
        return InputError(f"{self._name}: the {field} could be `{key}` or `{other}`{advice}")
