"""Responses with their contexts: one reader for checking, training and evaluation."""

import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.data.fields import as_id, read_string
from sopo.data.ragtruth import read_sources, split_source
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES, OWN_FIELDS, Aliases, plain
from sopo.data.userfiles.logs import CHAT, TRACERS, find_form
from sopo.data.userfiles.messages import is_envelope, turns
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable

_DEEPEVAL_JOINT = re.compile(r"(?<![\s:-])\|(?![\s:-])")  # unlike a Markdown table's bars


class UserFile(UserTable):
    def __init__(self, source: Path | Row, options: FileOptions, labelled: bool = False) -> None:
        self.is_own_form = False  # labelled JSON under our own names, where other fields have no meaning
        self.form = ""  # the tool that wrote it, if plain columns do not do
        super().__init__(source, options, ALIASES | LABEL_ALIASES if labelled else ALIASES)
        self.columns.require("response")
        # RAGTruth keeps its contexts in a second file.
        beside = sorted(source.parent.glob("source_info.jsonl*")) if isinstance(source, Path) else []
        is_ragtruth = beside and "source_id" in self.columns.keys and not self.columns.has("context")
        self._sources = read_sources(beside[0]) if is_ragtruth else {}
        self.find_context = options.find_context
        if not (self._sources or self.form):
            if self.find_context and not self.columns.has("context"):
                advice = options.advise("context", "COLUMN", "if one holds it, use")
                say(f"{self.name}: no column is known as the context, so the corpus is searched{advice}")
            else:
                self.columns.require("context")

    def texts(self, record: Record) -> tuple[Any, str, str | None]:
        """The context, as it is stored; the response; and the question."""
        if record.error:
            raise InputError(record.error)
        place, (key, response) = record.place, self.get(record, "response")
        if response is None:
            has = ", ".join(record.row) or "no fields"
            raise InputError(f"{place}: `{key:.40}` is missing or null; the row has {has:.300}")
        asked, question = self.get(record, "question")
        held, context = self.get(record, "context", nested=True)
        if not self.is_own_form:
            try:
                context, response, question = self._unwrap(context, response, question, place)
            except RecursionError:
                raise InputError(f"{place}: the row is nested too deep") from None
        response = read_string(response, key, place, self.limits)
        question = read_string(question or "", asked, place, self.limits)
        if source := self.ragtruth_source(record):
            context, question = source["context"], question or source["question"]
        elif plain(held) == "sourceinfo" and isinstance(context, dict) and "passages" in context:
            context, asked = split_source(context, place)
            question = question or asked
        elif held == "retrieval_context" and "source_file" in record.row and isinstance(context, str):
            context = _DEEPEVAL_JOINT.split(context)
        return context, response, question or None

    def _unwrap(self, context: Any, response: Any, question: Any, place: str) -> tuple[Any, Any, Any]:
        is_traced = self.form.startswith(TRACERS)

        def opened(value: Any) -> Any:
            parts = [self._decoded(part) for part in (value if isinstance(value, list) else [value])]
            return parts if is_traced or is_envelope(parts) else value

        asked, answered = list(turns(opened(question or None), "user")), []
        if (answer := opened(response)) is not response:
            answered = list(turns(answer, "assistant"))
            if not answered or answered[-1].role != "assistant":
                raise InputError(f"{place}: the response is JSON that does not end with an assistant's text")
            response = answered[-1].text
        if is_traced or context is None:
            found = [*turns(opened(context), "tool"), *asked, *answered]
            context = list(dict.fromkeys(text for role, text in found if role == "tool")) or context
        question = next((text for role, text in reversed(asked + answered) if role == "user"), None)
        return context, str(response) if type(response) in (int, float) else response, question

    def _decoded(self, value: Any) -> Any:
        """Tracers store JSON as a string, and spreadsheets as Python prints it."""
        if not isinstance(value, str) or len(value) > 2 * self.limits.characters:
            return value
        with suppress(ValueError, RecursionError):
            if value.lstrip().startswith(('"', "{", "[", "null")):
                return json.loads(value)
        return decode_cell(value) if self._is_cells else value

    def ragtruth_source(self, record: Record) -> Row:
        """The row's source, if this is RAGTruth's file of responses."""
        if not self._sources:
            return {}
        name = as_id(record.row.get("source_id"), "source_id", record.place)
        if name not in self._sources:
            raise InputError(f"{record.place}: source {name} is not in source_info.jsonl")
        return self._sources[name]

    def _adapt(self, aliases: Aliases, first: Row) -> tuple[Aliases, dict[str, str]]:
        if "spans" in aliases and not self._is_cells and OWN_FIELDS.issubset(first):
            self.is_own_form = True
            # The optional fields may be spelt in any case, as in any other file.
            return {field: () if field in OWN_FIELDS else (field,) for field in aliases}, {}
        if "spans" in aliases and "text" in first:  # what Label Studio and doccano call the labelled text
            names = aliases["response"]
            return {**aliases, "response": (*names, "text") if "spans" in first else ("text", *names)}, {}
        keys = self.columns.keys
        lacks = [f for f in ("context", "response") if self._known[f].isdisjoint(map(plain, keys))]
        name, paths = find_form(keys) if lacks else ("", {})
        if name == CHAT:
            values = (value for record in islice(self, 100) for value in record.row.values())
            if not any(is_envelope(self._decoded(value)) for value in values):
                return aliases, {}
            paths = {field: path for field, path in paths.items() if field in (*lacks, "question")}
        self.form = name
        self.columns.notices += [f"read as {name}"] if name else []
        return aliases, paths
