"""Responses with their contexts: one reader for checking, training and evaluation."""

import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.fields import PLACEHOLDER, NoContext, as_id, is_nothing, read_string
from sopo.data.ragtruth import read_sources, split_source
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES, OWN_FIELDS, Aliases, plain
from sopo.data.userfiles.conversation import Conversation, as_response
from sopo.data.userfiles.evidence import UnclearEvidence, is_instruction, may_hold_passages, tool_results
from sopo.data.userfiles.logs import CHAT, REPLIES, TRACERS, find_form
from sopo.data.userfiles.messages import Turn, is_envelope, turns
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable
from sopo.data.userfiles.traces import traced_prompt, traced_results

_DEEPEVAL_JOINT = re.compile(r"(?<![\s:-])\|(?![\s:-])")  # unlike a Markdown table's bars


class UserFile(UserTable):
    """Every command finds a row's texts in the same way. `labelled` adds the fields that go with labels."""

    def __init__(self, source: Path | JsonObject, options: FileOptions, labelled: bool = False) -> None:
        self.is_own_form = False  # labelled JSON under our own names, whose texts are taken as they are
        self.form = ""  # the tool that wrote it, if plain columns do not do
        self._is_file = isinstance(source, Path)
        super().__init__(source, options, ALIASES | LABEL_ALIASES if labelled else ALIASES)
        self.columns.require("response")
        if self.form and self._is_file:
            say(f"{self.name}: read as {self.form}")
        # RAGTruth keeps its contexts in a second file.
        beside = sorted(source.parent.glob("source_info.jsonl*")) if isinstance(source, Path) else []
        is_ragtruth = beside and "source_id" in self.columns.keys and not self.columns.has("context")
        self._sources = read_sources(beside[0]) if is_ragtruth else {}
        if not (self._sources or self.form):
            if options.find_context and not self.columns.has("context"):
                advice = options.advise("context", "COLUMN", "if one holds it, use")
                say(f"{self.name}: no column is known as the context, so the corpus is searched{advice}")
            else:
                self.columns.require("context")

    def texts(self, record: Record) -> tuple[Any, str, str | None]:
        """The context, as a passage, a record or a list of them; the response; and the question."""
        if record.error:
            raise InputError(record.error)
        try:
            return self._texts(record)
        except RecursionError:
            raise InputError(f"{record.place}: the row is nested too deep") from None
        except UnclearEvidence as error:
            raise InputError(f"{record.place}: {error}{self.options.advise('context', 'PATH')}") from None

    def holds_messages(self, value: Any) -> bool:
        """Whether a question or response is more than a text, so that only a part of it is used."""
        return isinstance(value, dict | list) or self._opened(value) is not value

    def _texts(self, record: Record) -> tuple[Any, str, str | None]:
        place, conversation = record.place, self._conversation(record)
        # The user who names the response's column wants nothing from the request checked with it.
        is_named = "response" in self.options.mapping
        answers = Conversation(self._answered(record)).answers if is_named else conversation.answers
        if len(answers) > 1 and self.get(record, "spans", nested=True)[1] not in (None, "", []):
            advice = self.options.advise("response", "PATH")
            raise InputError(f"{place}: it has {len(answers)} answers, and labels for only one{advice}")
        response = read_string(as_response(answers), self._shown(record, "response"), place, self.limits)
        asked = read_string(conversation.question or "", self._shown(record, "question"), place, self.limits)
        context, stored_question = self._stored_context(record)
        question = asked if asked and not PLACEHOLDER.fullmatch(asked) else stored_question
        return self._whole_context(record, context, conversation, response, question), response, question

    def _conversation(self, record: Record) -> Conversation:
        """The row's messages. A plain question and response are a conversation of two."""
        system = turns(self._opened(self.get(record, "system")[1]), "system")
        question = turns(self._opened(self.get(record, "question")[1] or None), "user")
        return Conversation.of([*system, *question], self._answered(record), record.place)

    def _answered(self, record: Record) -> list[Turn]:
        key, response = self._shown(record, "response"), self.get(record, "response")[1]
        if response is None:
            has = ", ".join(record.row) or "no fields"
            raise InputError(f"{record.place}: `{key:.40}` is missing or null; the row has {has:.300}")
        if (opened := self._opened(response)) is not response:
            return list(turns(opened, "assistant"))
        if type(response) in (int, float) and not self.is_own_form:
            response = str(response)
        return [Turn("assistant", read_string(response, key, record.place, self.limits))]

    def _stored_context(self, record: Record) -> tuple[Any, str | None]:
        """The context outside the messages, and any question that RAGTruth keeps with it."""
        key, context = self.get(record, "context", nested=True)
        if source := self.ragtruth_source(record):
            return source["context"], source["question"]
        if plain(key) == "sourceinfo" and isinstance(context, dict) and "passages" in context:
            return split_source(context, record.place)
        if key == "retrieval_context" and "source_file" in record.row and isinstance(context, str):
            context = _DEEPEVAL_JOINT.split(context)
        elif self.form.startswith(TRACERS) and "context" in self.options.mapping:
            context = Conversation(list(turns(self._opened(context), "tool"))).said_by("tool")
        elif self.form.startswith(TRACERS):
            context = None  # its steps are read with the messages
        elif context is None and key in record.row:
            context = []  # the column is there, and nothing was retrieved
        if further := [self.get(record, field, nested=True)[1] for field in self.columns.further_passages]:
            context = [passage for cell in (context, *further) for passage in _passages(cell)]
        return context, None

    def _whole_context(
        self, record: Record, stored: Any, conversation: Conversation, response: str, question: str | None
    ) -> Any:
        """The stored context with all else that the model was given: tool results and system messages."""
        if "context" in self.options.mapping:
            conversation = Conversation([])
        attached = conversation.said_by("attachment")
        if attached and (self.form.startswith(TRACERS) or is_nothing(stored)):
            advice = self.options.advise("context", "PATH", "to check against the text alone, use")
            raise InputError(
                f"{record.place}: a message holds `{attached[0]:.40}`, which is not text{advice}"
            )
        steps, answers = self._steps(record), conversation.answers
        found = [*traced_results(steps, answers), *tool_results(conversation.turns, answers)]
        prompt = Conversation([*conversation.turns, *traced_prompt(steps, answers, found)])
        if is_nothing([stored, *map(self._decoded, found)]):
            if self.options.find_context:
                stored, found = self.options.find_context(response, question), []
            elif stored is None and not found:
                return self._system_context(prompt, record.place)
            if is_nothing(stored):  # no system message makes up for an empty retrieval
                return stored
        told, found = prompt.said_by("system"), _passages(found)
        if not (told or found):
            return stored
        passages = _passages(stored)
        return [*_new_to([*passages, *found], told), *passages, *_new_to(passages, found)]

    def _system_context(self, prompt: Conversation, place: str) -> list[str]:
        """The system messages of a row without any retrieval, if only they can hold the passages."""
        told = prompt.said_by("system")
        if told and any(map(may_hold_passages, prompt.said_by("user"))):
            advice = self.options.advise("context", "PATH", "if a message holds the passages, use")
            raise NoContext(f"{place}: no context stands apart from the system's and user's words{advice}")
        return [] if all(map(is_instruction, told)) else told

    def _steps(self, record: Record) -> list[JsonObject]:
        """Those of a trace, unless the user has named the context."""
        if not self.form.startswith(TRACERS) or "context" in self.options.mapping:
            return []
        steps = self.get(record, "context", nested=True)[1] or []
        return [{name: self._decoded(value) for name, value in step.items()} for step in steps]

    def _shown(self, record: Record, field: str) -> str:
        """A field's name in messages: its column or the user's path, but never a path of ours."""
        is_ours = field in self.columns.paths and field not in self.options.mapping
        return field if is_ours else self.columns.get(record.row, field, False)[0]

    def _opened(self, value: Any) -> Any:
        """The messages in a value, or the value itself if it holds none."""
        if self.is_own_form and isinstance(value, str):
            return value
        parts = [self._decoded(part) for part in (value if isinstance(value, list) else [value])]
        return parts if self.form.startswith(TRACERS) or is_envelope(parts) else value

    def _decoded(self, value: Any) -> Any:
        """Tracers store JSON as a string, and spreadsheets as Python prints it."""
        if not isinstance(value, str) or len(value) > 2 * self.limits.characters:
            return value
        with suppress(ValueError, RecursionError):
            if value.lstrip().startswith(('"', "{", "[", "null")):
                return json.loads(value)
        return decode_cell(value) if self._is_cells else value

    def ragtruth_source(self, record: Record) -> JsonObject:
        """The row's source, if this is RAGTruth's file of responses."""
        if not self._sources:
            return {}
        name = as_id(record.row.get("source_id"), "source_id", record.place)
        if name not in self._sources:
            raise InputError(f"{record.place}: source {name} is not in source_info.jsonl")
        return self._sources[name]

    def _adapt(self, aliases: Aliases, first: JsonObject) -> tuple[Aliases, dict[str, str]]:
        self.is_own_form = not self._is_cells and OWN_FIELDS.issubset(first)
        if self.is_own_form or (not self._is_file and {"context", "response"} <= first.keys()):
            # An empty list of names stands for the field's own name, exactly.
            exact = {field: () for field in aliases if field in OWN_FIELDS and field in first}
            return {**aliases, **exact}, {}
        # `text` is what Label Studio and doccano call the labelled response.
        has_text = "text" in first and any(key in self.columns.keys for key in LABEL_ALIASES["spans"])
        if has_text and self._is_export(first):
            return {**aliases, "response": ("text", *aliases["response"])}, {}
        self.form, paths = self._find_form()
        if has_text and not self.form:
            return {**aliases, "response": (*aliases["response"], "text")}, {}
        return aliases, paths

    def _is_export(self, row: JsonObject) -> bool:
        """Whether a labelling tool wrote the row. A list of words under `labels` is only tags."""
        labels = (self._decoded(row.get(key)) for key in LABEL_ALIASES["spans"] if key != "spans")
        lists = (each for each in labels if isinstance(each, list))
        return "annotation_id" in row or any(not each or not isinstance(each[0], str) for each in lists)

    def _find_form(self) -> tuple[str, dict[str, str]]:
        """The tool's name and its paths, if no column is the context or none the response."""
        keys = [key for key in self.columns.keys if not self.columns.is_count(key)]
        lacks = [f for f in ("context", "response") if self._known[f].isdisjoint(map(plain, keys))]
        name, paths = find_form(keys) if lacks else ("", {})
        if name != CHAT:
            return name, paths
        values = (value for record in islice(self, 100) for value in record.row.values())
        has_reply = "response" not in lacks or not REPLIES.isdisjoint(keys)
        if not (has_reply and any(is_envelope(self._decoded(value)) for value in values)):
            return "", {}
        fields = ["question", "system", "response"] if "response" in lacks else ["question", "system"]
        return name, {field: paths[field] for field in fields}


def _passages(context: Any) -> list[Any]:
    listed = context if isinstance(context, list | tuple) else [context]
    return [passage for passage in listed if passage not in (None, "")]


def _new_to(passages: list[Any], texts: list[str]) -> list[str]:
    """The distinct texts that are not among the passages."""
    return [text for text in dict.fromkeys(texts) if text not in passages]
