"""Which column holds which of our fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jmespath

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.fields import NoContext
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.record import FileOptions

Aliases = Mapping[str, Sequence[str]]
Known = Mapping[str, set[str]]  # the plain names under which each field may stand in a header

# Beside one of these, a `context` is the ideal one, as in DeepEval, and not the one that was used.
_RETRIEVED = ("retrieval_context", "retrieved_contexts")
CHUNKS = "retrieved_chunks"  # the same goes for this one, if it holds sentences
_MAY_COUNT = (CHUNKS, "retrieved_passages")  # these may hold passages, their ids or their number
_PLAIN_MAY_COUNT = {name.replace("_", "") for name in _MAY_COUNT}
_NUMBERS = re.compile(r"(?:[\W\d]|nan)*+")
# Best first.
ALIASES: dict[str, tuple[str, ...]] = {
    "id": ("id",),
    "context": (*_RETRIEVED, CHUNKS, "contexts", "context", "source_info", "passages", "retrieved_passages"),
    "response": ("response", "actual_output", "generated_answer", "llm_answer", "answer", "output"),
    "question": ("question", "user_input", "input", "query"),
}
MAPPABLE = (*ALIASES, "system", "conversation")  # the fields of --map
LABEL_ALIASES: dict[str, tuple[str, ...]] = {
    "spans": ("spans", "hallucination_labels", "labels", "annotations", "entities", "label"),
    "split": ("split",),
    "source_id": ("source_id",),
    "task": ("task", "task_type"),
}
OWN_FIELDS = {"id", "context", "response", "spans"}
_MOST_SHAPES, _MOST_KEYS = 1000, 100_000
_MAKER, _TEXT = "(model|llm|rag|ai|gpt|(chat)?bot|assistant|system)", "(answer|output|response|text|reply)"
_GENERATED = rf"{_MAKER}?(pred(iction|icted)?|generat(ed|ion)|completion){_TEXT}?|{_MAKER}{_TEXT}"
# Beside a rival, such as a column that is plainly a model's, one of these is as likely to be the reference.
_RIVALS = {name: rf"{name}\d*|actualoutput|{_GENERATED}" for name in ("response", "output", "answer")}
_RIVALS["answer"] += "|output|reply|result"
_NUMBERED = re.compile(r"((?:retriev(?:al|ed))?(?:context|passage|chunk))s?(\d{1,4})")


def plain(name: str) -> str:
    """`actual_output`, `actualOutput` and `Actual Output` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_passage_column(name: str) -> bool:
    """Whether it is one of several numbered columns for the context, as `context_2` is."""
    return bool(_NUMBERED.fullmatch(plain(name)))


def could_be_either(field: str, better: str, other: str) -> bool:
    """Whether two columns with known names for a field leave open which one is meant."""
    if field == "context":
        return plain(better) not in map(plain, _RETRIEVED)
    if field == "response":  # an `answer` beside either is the reference
        return plain(better) in ("response", "text") and plain(other) not in ("answer", "text")
    return field == "spans"


def known_names(aliases: Aliases, mapping: Mapping[str, str]) -> Known:
    names = {**aliases, **{field: (given, re.split(r"[.\[]", given)[0]) for field, given in mapping.items()}}
    return {field: set(map(plain, each)) - {""} for field, each in names.items()}


class Columns:
    """Chosen once for a file, after its rows have been seen."""

    def __init__(self, name: str, options: FileOptions) -> None:
        self._name, self._options = name, options
        self.keys: dict[str, bool] = {}  # and whether each ever holds a value
        self.passed_over: list[
            tuple[str, str, str]
        ] = []  # a field, its column, and another with a name of its
        self.further_passages: list[str] = []  # the fields that stand for `context_2` and the like
        self.paths: dict[str, str] = {}  # JMESPath; an empty one stands for no value
        self._columns: dict[str, list[str]] = {}
        self._shapes: set[frozenset[str]] = set()
        self._counts: dict[str, bool] = {}  # whether a column that may count has held only numbers

    def see(self, row: JsonObject) -> None:
        if len(self._shapes) < _MOST_SHAPES or frozenset(row) in self._shapes:
            self._shapes.add(frozenset(row))
        for key, value in row.items():
            if len(self.keys) < _MOST_KEYS or key in self.keys:
                is_filled = bool(value) if isinstance(value, str) else value is not None
                self.keys[key] = self.keys.get(key) or is_filled
            if plain(key) in _PLAIN_MAY_COUNT and value not in (None, "", [], "[]"):
                self._counts[key] = self._counts.get(key, True) and bool(_NUMBERS.fullmatch(str(value)))

    def is_count(self, key: str) -> bool:
        """Whether a column such as `retrieved_chunks` holds only numbers, and so is no context."""
        return self._counts.get(key, False)

    def choose(self, aliases: Aliases, paths: Mapping[str, str]) -> None:
        """The user's mapping goes before a tool's paths, and those before the aliases."""
        self.paths = {**paths, **self._options.mapping}
        for field, given in self._options.mapping.items():
            if loose := [key for key in self.keys if key.strip().casefold() == given.casefold()]:
                self._columns[field] = [given] if given in loose else loose
                del self.paths[field]
        for field, names in aliases.items():
            if field not in self.paths and field not in self._columns:
                self._columns[field] = self._find(field, names) if names else [field]
        if "context" in aliases and "context" not in {**paths, **self._options.mapping}:
            self._add_passages(is_exact=not aliases["context"])

    def has(self, field: str) -> bool:
        return bool(self.paths.get(field) or self._columns.get(field))

    def require(self, field: str) -> None:
        if not self.has(field):
            fault = self.fault(f"no column for the {field}{self._options.advise(field, 'COLUMN')}")
            raise NoContext(str(fault)) if field == "context" else fault

    def fault(self, cause: str) -> InputError:
        shown = ", ".join(f"`{key:.40}`" for key in list(self.keys)[:30]) or "no fields"
        return InputError(f"{self._name}: {cause}. Its rows have {shown}")

    def ambiguity(self, field: str, key: str, other: str) -> InputError:
        advice = self._options.advise(field, "COLUMN")
        return InputError(f"{self._name}: the {field} could be `{key}` or `{other}`{advice}")

    def used_in(self, row: JsonObject) -> dict[str, str]:
        """The columns of `row` that hold our fields, each with its field."""
        held = {field: [key for key in keys if key in row] for field, keys in self._columns.items()}
        return {keys[0]: field for field, keys in held.items() if keys}

    def get(self, row: JsonObject, field: str, is_cells: bool) -> tuple[str, Any]:
        """The column's name, and its value; None for a missing one, or for a data frame's NaN."""
        if key := self.paths.get(field):
            if is_cells:
                row = {name: decode_cell(cell) if name in key else cell for name, cell in row.items()}
            try:
                value = jmespath.search(key, row)
            except (ValueError, TypeError, RecursionError):
                value = None  # this row has another form, or the path is faulty
        else:
            columns = self._columns.get(field) or []
            key = next((key for key in columns if key in row), columns[0] if columns else field)
            value = row.get(key) if columns else None
        return key, None if isinstance(value, float) and value != value else value

    def _find(self, field: str, aliases: Sequence[str]) -> list[str]:
        """Rows may differ in their names. A column that ever stands beside a better one is never used."""
        free = self._free()
        free.pop("_id", None)  # MongoDB's is a record
        found = [key for alias in map(plain, aliases) for key in free if free[key] == alias]
        found = [key for key in found if not self.is_count(key)]
        found.sort(key=lambda key: (field == "context" and not self.keys[key], field == "id" and key != "id"))
        chosen: list[str] = []
        for key in found:
            if (better := self._beside(key, chosen)) is None:
                chosen.append(key)
            else:
                self.passed_over.append((field, better, key))
        for key in chosen if field != "id" else []:
            pattern = _RIVALS.get(free[key], free[key]) if field == "response" else free[key]
            rivals = (other for other in free if other != key and re.fullmatch(pattern, free[other]))
            if other := self._beside(key, rivals):
                raise self.ambiguity(field, key, other)
        return chosen

    def _free(self) -> dict[str, str]:
        """The plain name of each column that the user has not given to a field."""
        mapped = {name.casefold() for field, name in self._options.mapping.items() if field[:2] != "by"}
        return {key: plain(key) for key in self.keys if key.strip().casefold() not in mapped}

    def _add_passages(self, is_exact: bool) -> None:
        """Numbered columns continue the context in the order of their numbers, or else begin it."""
        matches = ((key, _NUMBERED.fullmatch(name)) for key, name in self._free().items())
        numbered = sorted((int(match[2]), key, match[1]) for key, match in matches if match)
        if numbered and not self._columns["context"]:
            self._columns["context"] = [numbered.pop(0)[1]]
        for _, key, stem in numbered:
            first = self._columns["context"][0]
            if plain(first).startswith(stem):
                self.further_passages.append(f"context+{key}")
                self._columns[f"context+{key}"] = [key]
            elif not is_exact:  # beside our own name, no other is a rival
                raise self.ambiguity("context", first, key)

    def _beside(self, key: str, others: Iterable[str]) -> str | None:
        return next((other for other in others if any({key, other} <= shape for shape in self._shapes)), None)
