"""Responses with their contexts: one reader for checking, training and evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sopo.core.errors import InputError
from sopo.data.fields import DEFAULT_LIMITS, Limits, as_id, read_string
from sopo.data.ragtruth import read_sources, split_source
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES, OWN_FIELDS, plain
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable


class UserFile(UserTable):
    def __init__(
        self,
        path: Path,
        options: FileOptions,
        limits: Limits = DEFAULT_LIMITS,
        labelled: bool = False,
        name: str = "",
    ) -> None:
        self.is_own_form = False  # labelled JSON under our own names, where other fields have no meaning
        super().__init__(path, options, ALIASES | LABEL_ALIASES if labelled else ALIASES, limits, name)
        self.columns.require("response")
        self._sources = self._ragtruth_sources()
        if not self._sources:
            self.columns.require("context")

    def texts(self, record: Record) -> tuple[Any, str, str | None]:
        """The context, as it is stored; the response; and the question."""
        if record.error:
            raise InputError(record.error)
        place, (key, response) = record.place, self.get(record, "response")
        if response is None:
            has = ", ".join(record.row) or "no fields"
            raise InputError(f"{place}: `{key}` is missing or null; the row has {has:.300}")
        if type(response) in (int, float) and not self.is_own_form:
            response = str(response)
        response = read_string(response, key, place, self.limits)
        key, question = self.get(record, "question")
        question = read_string(question or "", key, place, self.limits)
        key, context = self.get(record, "context", nested=True)
        if self._sources:
            source = self.ragtruth_source(record)
            context, question = source["context"], question or source["question"]
        elif plain(key) == "sourceinfo" and isinstance(context, dict) and "passages" in context:
            context, asked = split_source(context, place)
            question = question or asked
        return context, response, question or None

    def ragtruth_source(self, record: Record) -> Mapping[str, Any]:
        """The row's source, if this is RAGTruth's file of responses."""
        if not self._sources:
            return {}
        name = as_id(record.row.get("source_id"), "source_id", record.place)
        if name not in self._sources:
            raise InputError(f"{record.place}: source {name} is not in source_info.jsonl")
        return self._sources[name]

    def _adapt(
        self, aliases: Mapping[str, Sequence[str]], keys: Sequence[str]
    ) -> Mapping[str, Sequence[str]]:
        if "spans" in aliases and not self._is_cells and OWN_FIELDS.issubset(keys):
            self.is_own_form = True
            return dict.fromkeys(aliases, ())
        if "spans" in aliases and "text" in keys:  # what Label Studio and doccano call the labelled text
            names = aliases["response"]
            return {**aliases, "response": (*names, "text") if "spans" in keys else ("text", *names)}
        return aliases

    def _ragtruth_sources(self) -> Mapping[str, Mapping[str, Any]]:
        """RAGTruth keeps its contexts in a second file."""
        beside = sorted(self.path.parent.glob("source_info.jsonl*"))
        if self.columns.has("context") or "source_id" not in self.columns.keys or not beside:
            return {}
        return read_sources(beside[0])
