"""Decides which column holds which of our fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.fields import NoContext
from sopo.data.userfiles.advice import suggest_path, transcript_in
from sopo.data.userfiles.cells import decode_cell, plain, plain_name, search
from sopo.data.userfiles.record import FileOptions

Aliases = Mapping[str, Sequence[str]]
Known = Mapping[str, set[str]]  # the plain names under which each field may stand in a header

# Beside one of these, a `context` is the ideal one, as in DeepEval, and not the one that was used.
_RETRIEVED = (
    *("retrieval_context", "retrieved_contexts", "retrieved_context", "retrieval_contexts"),
    *("retrieved_documents", "retrieved_docs"),
)
CHUNKS = "retrieved_chunks"  # the same goes for this one, if it holds sentences
# The names of each field, best first.
ALIASES: dict[str, tuple[str, ...]] = {
    "id": ("id",),
    "context": (*_RETRIEVED, CHUNKS, "contexts", "context", "source_info", "passages", "retrieved_passages"),
    "response": ("response", "actual_output", "generated_answer", "llm_answer", "answer", "output"),
    "question": ("question", "user_input", "input", "query"),
}
ONE_PASSAGE = ("passage", "passage_text", "chunk", "chunk_text", "retrieved_chunk", "retrieved_passage")
# These names count only in a file that has none of the above for the context or the response.
OTHER_NAMES: dict[str, tuple[str, ...]] = {
    "context": (
        *("source_documents", "documents", "chunks", "search_results", "knowledge", "knowledge_base"),
        *ONE_PASSAGE,
    ),
    "response": (
        *("predicted_answer", "predicted_answers", "generated_answers", "generated_response"),
        *("model_answer", "model_response", "model_output", "llm_response", "llm_output"),
        *("prediction", "predictions", "completion", "generation", "responses", "answers"),
    ),
    "question": ("questions", "queries", "user_query", "user_question"),
}
MAPPABLE = (*ALIASES, "system", "conversation")  # the fields of --map
LABEL_ALIASES: dict[str, tuple[str, ...]] = {
    "spans": ("spans", "hallucination_labels", "labels", "annotations", "entities", "label"),
    "split": ("split",),
    "source_id": ("source_id",),
    "task": ("task", "task_type"),
}
OWN_FIELDS = {"id", "context", "response", "spans"}
CONVERSATION_IDS = ("conversationid", "sessionid", "threadid", "chatid")  # as plain names, best first

# A column with one of these names may hold passages, or only their number or ids.
_MAY_COUNT = ("retrievedchunks", "retrievedpassages")
_MAY_NAME = (
    *("retrieveddocuments", "retrieveddocs", "sourcedocuments"),
    *("documents", "chunks", "chunk", "knowledgebase"),
)
_NUMBERS = re.compile(r"(?:[\W\d]|nan)*+")
_PROSE = re.compile(r"\w \w+ \w|[^\x00-\x7f]{8}")
_MOST_SHAPES, _MOST_KEYS = 1000, 100_000
_MAKER, _TEXT = "(model|llm|rag|ai|gpt|(chat)?bot|assistant|system)", "(answer|output|response|text|reply)"
_GENERATED = rf"{_MAKER}?(pred(iction|icted)?|generat(ed|ion)|completion){_TEXT}?s?|{_MAKER}{_TEXT}"
# Beside a rival, such as a column that is plainly a model's, one of these is as likely to be the reference.
_RIVALS = {name: rf"{name}\d*|actualoutput|{_GENERATED}" for name in ("response", "output", "answer")}
_RIVALS["answer"] += "|output|reply|result"
_NUMBERED = re.compile(r"((?:retriev(?:al|ed))?(?:context|passage|chunk))s?(\d{1,4})")


class PassedOver(NamedTuple):
    field: str
    column: str  # the one that was chosen
    other: str  # one beside it, whose name the field may have too


def is_passage_column(name: str) -> bool:
    """Tells whether a column is one of several numbered ones for the context, as `context_2` is."""
    return bool(_NUMBERED.fullmatch(plain(name)))


def could_be_either(field: str, better: str, other: str) -> bool:
    """Tells whether two columns with known names for a field leave open which one is meant."""
    if field == "context":
        return plain(better) not in map(plain, _RETRIEVED)
    if field == "response":
        if plain(better) in map(plain, OTHER_NAMES["response"]):
            return plain(other) != "answers"
        # An `answer` beside either of these is the reference.
        return plain(better) in ("response", "text") and plain(other) not in ("answer", "text")
    return field == "spans"


def known_names(aliases: Aliases, mapping: Mapping[str, str]) -> Known:
    names = {field: list(each) for field, each in aliases.items()}
    for field, path in mapping.items():
        first_column = re.split(r"[.\[]", path)[0]
        names[field] = [path, first_column]
    return {field: set(map(plain, each)) - {""} for field, each in names.items()}


class Columns:
    """The columns of a file. They are chosen once, after all its rows have been seen."""

    def __init__(self, name: str, options: FileOptions) -> None:
        self._name, self._options = name, options
        self.keys: dict[str, bool] = {}  # every column, and whether it ever holds a value
        self.passed_over: list[PassedOver] = []
        self.further_passages: list[str] = []  # the fields that stand for `context_2` and the like
        self.paths: dict[str, str] = {}  # JMESPath; an empty one stands for no value
        self.sample: JsonObject = {}  # the first row that could be read
        self._columns: dict[str, list[str]] = {}
        self._shapes: set[frozenset[str]] = set()
        self._has_passages: dict[str, bool] = {}  # for the columns that may only count or name them
        self._nested: set[str] = set()  # the columns that ever hold a list or a record

    def see(self, row: JsonObject) -> None:
        self.sample = self.sample or row
        if len(self._shapes) < _MOST_SHAPES:
            self._shapes.add(frozenset(row))
        for key, value in row.items():
            if len(self.keys) >= _MOST_KEYS and key not in self.keys:
                continue
            self.keys[key] = self.keys.get(key) or value not in (None, "")
            if isinstance(value, dict | list) or (
                isinstance(value, str) and value.lstrip()[:1] in tuple('[{"')
            ):
                self._nested.add(key)
            if self._has_passages.get(key) or value in (None, "", [], "[]"):
                continue
            if plain_name(key) in _MAY_COUNT:
                self._has_passages[key] = not _NUMBERS.fullmatch(str(value))
            elif plain_name(key) in _MAY_NAME:
                self._has_passages[key] = bool(_PROSE.search(str(value)))

    def is_count(self, key: str) -> bool:
        """Tells whether a column such as `retrieved_chunks` holds only numbers or ids, and so no context."""
        return not self._has_passages.get(key, True)

    def choose(self, aliases: Aliases, paths: Mapping[str, str]) -> None:
        """Finds each field. The user's mapping goes before a tool's `paths`, and those before the aliases."""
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

    def column_of(self, field: str) -> str:
        """Returns the best column of a field, or nothing if it has none or is found by a path."""
        return next(iter(self._columns.get(field, [])), "")

    def may_nest(self, field: str) -> bool:
        """Tells whether a field may hold more than plain text in some row."""
        return bool(self.paths.get(field)) or not self._nested.isdisjoint(self._columns.get(field, []))

    def require(self, *fields: str) -> None:
        """Refuses a file that lacks one of the fields, with the mapping that its first row suggests."""
        missing = [field for field in fields if not self.has(field)]
        if not missing:
            return
        pairs: dict[str, str] = {}
        for field in missing:
            pairs[field] = self.suggestion(field, taken=pairs.values()) or "COLUMN"
        transcript = transcript_in(self.sample)
        if transcript and "response" in missing and not self.suggestion("response", by_name_only=True):
            pairs = {"response": transcript}
        fault = self.fault(f"no column for the {' or the '.join(missing)}{self._options.advise_all(pairs)}")
        raise NoContext(str(fault)) if missing == ["context"] else fault

    def suggestion(self, field: str, taken: Iterable[str] = (), by_name_only: bool = False) -> str:
        """Returns the unused column or path that looks most like a field, or nothing."""
        used = {*taken, *self.paths.values(), *(key for keys in self._columns.values() for key in keys)}
        return suggest_path(self.sample, field, used, by_name_only)

    def fault(self, cause: str) -> InputError:
        shown = ", ".join(f"`{key:.40}`" for key in list(self.keys)[:30]) or "no fields"
        return InputError(f"{self._name}: {cause}. Its rows have {shown}")

    def ambiguity(self, field: str, key: str, other: str) -> InputError:
        advice = self._options.advise(field, "COLUMN")
        return InputError(f"{self._name}: the {field} could be `{key}` or `{other}`{advice}")

    def used_in(self, row: JsonObject) -> dict[str, str]:
        """Returns the columns of `row` that hold our fields, each with its field."""
        held = {field: [key for key in keys if key in row] for field, keys in self._columns.items()}
        return {keys[0]: field for field, keys in held.items() if keys}

    def key_in(self, row: JsonObject, field: str) -> str:
        """Returns the path or column at which a row has a field, or else the field's own name."""
        if self.paths.get(field):
            return self.paths[field]
        columns = self._columns.get(field, [])
        return next((key for key in columns if key in row), self.column_of(field) or field)

    def get(self, row: JsonObject, field: str, is_cells: bool) -> tuple[str, Any]:
        """Returns a field's column or path, and its value, which is None if it is missing or NaN."""
        key = self.key_in(row, field)
        if self.paths.get(field):
            if is_cells:
                row = {name: decode_cell(cell) if name in key else cell for name, cell in row.items()}
            value = search(key, row)
        else:
            value = row.get(key) if self.has(field) else None
        is_nan = isinstance(value, float) and value != value
        return key, None if is_nan else value

    def _find(self, field: str, aliases: Sequence[str]) -> list[str]:
        """Lists a field's columns, since rows may differ, but none that ever stands beside a better one."""
        free = self._free()
        free.pop("_id", None)  # MongoDB's is a record
        found = [key for alias in map(plain, aliases) for key in free if free[key] == alias]
        found = [key for key in found if not self.is_count(key)]
        if field == "context":
            found.sort(key=lambda key: not self.keys[key])  # columns that are always empty go last
        elif field == "id":
            found.sort(key=lambda key: key != "id")
        chosen: list[str] = []
        for key in found:
            better = self._beside(key, chosen)
            if better is None:
                chosen.append(key)
            else:
                self.passed_over.append(PassedOver(field, better, key))
        if field != "id":
            for key in chosen:
                self._refuse_rivals(field, key, free)
        return chosen

    def _refuse_rivals(self, field: str, key: str, free: Mapping[str, str]) -> None:
        pattern = _RIVALS.get(free[key], free[key]) if field == "response" else free[key]
        rivals = (other for other in free if other != key and re.fullmatch(pattern, free[other]))
        if other := self._beside(key, rivals):
            raise self.ambiguity(field, key, other)

    def _free(self) -> dict[str, str]:
        """Returns the plain name of each column that the user has not given to a field."""
        mapping = self._options.mapping
        shared = [field for field in mapping if field.startswith("by") or field == "conversation"]
        mapped = {name.casefold() for field, name in mapping.items() if field not in shared}
        return {key: plain(key) for key in self.keys if key.strip().casefold() not in mapped}

    def _add_passages(self, is_exact: bool) -> None:
        """Lets numbered columns continue the context in the order of their numbers, or else begin it."""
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
        """Returns the first of `others` that some row has together with `key`."""
        return next((other for other in others if any({key, other} <= shape for shape in self._shapes)), None)
