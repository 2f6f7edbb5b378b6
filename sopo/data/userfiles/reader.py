"""Reads responses with their contexts. Checking, training and evaluation all use this one reader."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.fields import as_id, read_string
from sopo.data.ragtruth import read_sources, split_source
from sopo.data.userfiles.advice import is_transcript
from sopo.data.userfiles.cells import decode_cell, decode_json, open_documents, plain, strings_in
from sopo.data.userfiles.chats.conversation import as_response, split_turns
from sopo.data.userfiles.chats.evidence import PASTED, documents_in
from sopo.data.userfiles.chats.messages import Message, is_envelope, read_messages, said_by
from sopo.data.userfiles.chats.pasted import read_history
from sopo.data.userfiles.chats.row import LoggedRow, Reply, Texts, listed
from sopo.data.userfiles.chats.traces import Step
from sopo.data.userfiles.columns import (
    ALIASES,
    CONVERSATION_IDS,
    LABEL_ALIASES,
    ONE_PASSAGE,
    OTHER_NAMES,
    OWN_FIELDS,
    Aliases,
    is_passage_column,
    known_names,
)
from sopo.data.userfiles.forms import CHAT, REPLIES, Form, find_form
from sopo.data.userfiles.joins import PASSAGES, join_passages, join_rows
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable

_DEEPEVAL_JOINT = re.compile(r"(?<![\s:-])\|(?![\s:-])")  # unlike a Markdown table's bars
_CONTEXT_NAMES = {plain(name) for name in (*ALIASES["context"], *OTHER_NAMES["context"])}
# The plain names of the columns that tie a row for each passage to its request, and that number the passages.
_REQUEST_IDS = ("queryid", "questionid", "qid", "requestid", "traceid", "queryrun")
_PASSAGE_IDS = (
    "rank",
    "passageid",
    "chunkid",
    "passagerank",
    "chunkrank",
    "chunkindex",
    "docid",
    "documentid",
)


class UserFile(UserTable):
    """A file of responses, or one row. With `labelled`, it also has the fields that go with labels."""

    def __init__(self, source: Path | JsonObject, options: FileOptions, labelled: bool = False) -> None:
        self.is_own_form = False  # labelled JSON under our own names, whose texts are taken as they are
        self.form: Form | None = None  # that of the tool which wrote it, if plain columns do not do
        self._is_file = isinstance(source, Path)
        super().__init__(source, options, ALIASES | LABEL_ALIASES if labelled else ALIASES)
        self._sources = self._read_ragtruth_sources(source)
        has_evidence = (
            self._sources or self.form or "system" in options.mapping or self.columns.has("context")
        )
        if has_evidence or options.find_context:
            self.columns.require("response")
        else:
            self.columns.require("response", "context")
        if not has_evidence:
            advice = options.advise("context", "COLUMN", "if one holds it, use")
            say(f"{self.name}: no column is known as the context, so the corpus is searched{advice}")
        if self.form and self._is_file:
            say(f"{self.name}: read as {self.form.name}")
        if self._is_file and self._unread_passages:
            advice = options.advise("context", self._unread_passages, "if it holds passages, use")
            say(f"{self.name}: `{self._unread_passages}` is not read as context{advice}")
        self._has_joined_passages = self._is_file and self._has_row_for_each_passage()
        if self._has_joined_passages:
            self._join_passages()

    @cached_property
    def may_hold_chats(self) -> bool:
        """Whether some row may have messages, or several replies."""
        is_nested = self.columns.may_nest("question") or self.columns.may_nest("response")
        has_turns = "turns" in self.columns.keys or bool(self._history_column)
        return is_nested or has_turns or "system" in self.options.mapping

    def read(self, record: Record) -> LoggedRow:
        """Divides a row into its turns, or raises the reason why it cannot be read."""
        if record.error:
            raise InputError(record.error)
        try:
            return self._read(record)
        except RecursionError:
            raise InputError(f"{record.place}: the row is nested too deep") from None

    def last_turn(self, record: Record) -> Texts:
        """Returns the row's last turn, to which any labels belong. Several answers become one text."""
        row = self.read(record)
        answers = row.turns[-1].texts
        if len(answers) > 1 and self.get(record, "spans", nested=True)[1] not in (None, "", []):
            advice = self.options.advise("response", "PATH")
            raise InputError(
                f"{record.place}: it has {len(answers)} answers, and labels for only one{advice}"
            )
        return row.texts(Reply(len(row.turns), None, as_response(answers) if answers else None))

    def texts(self, record: Record) -> tuple[Any, str, str | None]:
        """Returns the context, the response and the question of the row's last turn."""
        texts = self.last_turn(record)
        return texts.context, texts.response, texts.question

    def conversation_of(self, record: Record) -> str | None:
        """Returns the id that the log gives to the row's chat, if it gives one."""
        if self.columns.has("conversation") or "conversation" in self.options.mapping:
            values = [self.get(record, "conversation")[1]]
        else:
            values = [record.row.get(key) for key in self._conversation_columns]
        return next((str(value) for value in values if isinstance(value, str | int) and value != ""), None)

    def holds_messages(self, value: Any) -> bool:
        """Tells whether a question or response is more than a text, so that only a part of it is used."""
        return isinstance(value, dict | list) or self._opened(value) is not value

    def ragtruth_source(self, record: Record) -> JsonObject:
        """Returns the row's source, if this is RAGTruth's file of responses."""
        if not self._sources:
            return {}
        name = as_id(record.row.get("source_id"), "source_id", record.place)
        if name not in self._sources:
            raise InputError(f"{record.place}: source {name} is not in source_info.jsonl")
        return self._sources[name]

    # Reading a row

    def _read(self, record: Record) -> LoggedRow:
        question, response = self.get(record, "question")[1] or None, self.get(record, "response")[1]
        if response is None and is_envelope(record.row.get("turns")):  # DeepEval mixes chats with plain rows
            response = record.row["turns"]
        steps = self._steps(record)
        opened = self._opened(question)
        is_repeated = question == response and opened is not question
        asked = [] if is_repeated else self._asked(opened)
        answered = self._answered(record, response, steps)
        system = list(read_messages(self._opened(self.get(record, "system", nested=True)[1]), "system"))
        has_users_words = bool(said_by(answered, "user"))
        has_history = self._history_column in record.row and opened is question and not has_users_words
        if has_history:
            asked = self._with_history(record, asked, answered)
        if unknown := said_by([*system, *asked, *answered], "unknown"):
            raise InputError(
                f"{record.place}: a message has the role `{unknown[0]:.40}`, whose meaning is unknown"
            )
        is_last_alone = "response" in self.options.mapping and not has_users_words
        turns = split_turns([*system, *asked], answered, is_last_alone)
        stored, stored_question = self._stored_context(record)
        column = self._shown(record, "context")
        is_deepevals = "turns" in record.row and column == "context" and "context" not in self.options.mapping
        if is_deepevals and documents_in(
            answered
        ):  # its `context` is the ideal one, which the model never saw
            stored = None
        has_messages = opened is not question or has_users_words or has_history
        is_system_context = plain(self.options.mapping.get("system", "")) in _CONTEXT_NAMES
        return LoggedRow(
            place=record.place,
            options=self.options,
            turns=turns,
            stored=stored,
            stored_question=stored_question,
            steps=steps,
            is_chat=has_messages or bool(system) or steps is not None,
            is_transcript=steps is None and (is_repeated or (has_users_words and not asked)),
            names=(self._shown(record, "response"), self._shown(record, "question")),
            context_name=column,
            is_last_alone=is_last_alone,
            remedy=self._remedy,
            has_unread_passages=bool(self._unread_passages),
            passages=said_by(system, "system") if is_system_context else (),
        )

    def _with_history(self, record: Record, asked: list[Message], answered: list[Message]) -> list[Message]:
        """Puts the messages of the row's `chat_history` before its question."""
        assert self._history_column is not None
        history = list(read_history(decode_cell(record.row[self._history_column])))
        latest = [*asked, *answered]
        if history[-len(latest) :] == latest:  # LangChain's memory may already hold this turn
            history = history[: -len(latest)]
        if not asked and history and history[-1].role != "user":  # nothing would part it from the response
            return []
        return [*history, *asked]

    def _asked(self, opened: Any) -> list[Message]:
        asked = list(read_messages(opened, "user"))
        if self._is_trace and not said_by(asked, "user"):  # a traced function may call its argument anything
            texts = set(strings_in(opened))
            if len(texts) == 1:
                asked.append(Message("user", texts.pop()))
        return asked

    def _answered(self, record: Record, response: Any, steps: list[Step] | None) -> list[Message]:
        key = self._shown(record, "response")
        if response is None:
            has = ", ".join(record.row) or "no fields"
            raise InputError(f"{record.place}: `{key:.40}` is missing or null; the row has {has:.300}")
        opened = self._opened(response)
        if opened is response:
            if type(response) in (int, float) and not self.is_own_form:
                response = str(response)
            return [Message("assistant", read_string(response, key, record.place, self.limits))]
        answered = list(read_messages(opened, "assistant"))
        if steps and not said_by(answered, "assistant"):
            # A trace may return the answer under any name. It is the last of the model's that stands there.
            returned = set(strings_in(opened))
            written = [text for step in steps if step.kind == "model" for text in step.answers]
            answered += [Message("assistant", text) for text in written if text in returned][-1:]
        return answered

    def _stored_context(self, record: Record) -> tuple[Any, str | None]:
        """Returns the context outside the messages, and any question that RAGTruth keeps with it."""
        if source := self.ragtruth_source(record):
            return source["context"], source["question"]
        if self._is_trace and "context" not in self.options.mapping:
            return None, None  # its passages are in its steps
        key, context = self.get(record, "context", nested=True)
        if plain(key) == "sourceinfo" and isinstance(context, dict) and "passages" in context:
            return split_source(context, record.place)
        if self._has_joined_passages:
            context = record.row[PASSAGES]
        elif key == "retrieval_context" and "source_file" in record.row and isinstance(context, str):
            context = _DEEPEVAL_JOINT.split(context)
        elif self._is_trace:
            context = said_by(read_messages(self._opened(context), "tool"), "tool")
        elif context is None and key in record.row and self.columns.has("context"):
            context = []  # the column is there, and nothing was retrieved
        if further := [self.get(record, field, nested=True)[1] for field in self.columns.further_passages]:
            context = [passage for cell in (context, *further) for passage in listed(cell)]
        return context if self.is_own_form else open_documents(context), None

    def _steps(self, record: Record) -> list[Step] | None:
        """Returns a trace's steps, or None for any other row. None is read if the user names the context."""
        if not self._is_trace:
            return None
        logged = None if "context" in self.options.mapping else self.get(record, "context", nested=True)[1]
        return [Step.of(step) for step in listed(logged) if isinstance(step, dict)]

    def _shown(self, record: Record, field: str) -> str:
        """Names a field in a message, by its column or the user's path, but never by a path of ours."""
        is_ours = field in self.columns.paths and field not in self.options.mapping
        return field if is_ours else self.columns.key_in(record.row, field)

    def _opened(self, value: Any) -> Any:
        """Returns the messages in a value, or the value itself if it holds none."""
        if value is None or (self.is_own_form and isinstance(value, str)):
            return value
        parts = [self._decoded(part) for part in (value if isinstance(value, list) else [value])]
        return parts if self._is_trace or is_envelope(parts) else value

    def _decoded(self, value: Any) -> Any:
        """Reads JSON that a tracer stored as a string, or that a spreadsheet has as Python prints it."""
        if not isinstance(value, str) or len(value) > 2 * self.limits.characters:
            return value
        value = decode_json(value)
        return decode_cell(value) if self._is_cells else value

    @property
    def _is_trace(self) -> bool:
        return self.form is not None and self.form.is_trace

    @cached_property
    def _history_column(self) -> str | None:
        """The column with a plain row's earlier turns, unless the user has given it another use."""
        if self.is_own_form or self._is_trace:
            return None
        mapped = set().union(*known_names({}, self.options.mapping).values())
        return next(iter(self._columns_named({"chathistory"} - mapped)), None)

    @cached_property
    def _conversation_columns(self) -> list[str]:
        return [key for name in CONVERSATION_IDS for key in self.columns.keys if plain(key) == name]

    @cached_property
    def _unread_passages(self) -> str:
        """The path to what looks like passages beside a chat's messages, if no column is the context."""
        if self.form is not CHAT or self.columns.has("context"):
            return ""
        return self.columns.suggestion("context", taken=[*CHAT.keys, *REPLIES], by_name_only=True)

    @cached_property
    def _remedy(self) -> str:
        """The end of the message for a row whose passages are not where its form has them."""
        if self.form and self.form.remedy:
            return f"; {self.form.remedy}"
        return self.options.advise("context", self._unread_passages or "PATH", "if the row has passages, use")

    # Telling how a file is laid out

    def _joined(self, records: Iterable[Record]) -> Iterator[Record]:
        return join_rows(records, self.options.mapping)

    def _read_ragtruth_sources(self, source: Path | JsonObject) -> dict[str, JsonObject]:
        """Reads the second file in which RAGTruth keeps its contexts, if this is its file of responses."""
        if (
            not isinstance(source, Path)
            or "source_id" not in self.columns.keys
            or self.columns.has("context")
        ):
            return {}
        beside = sorted(source.parent.glob("source_info.jsonl*"))
        return read_sources(beside[0]) if beside else {}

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

        names = {plain(key) for key in self.columns.keys if not self.columns.is_count(key)}
        lacking = [field for field in ("context", "response") if names.isdisjoint(self._known[field])]
        if not lacking:
            # The request's messages may stand beside plain columns for the passages and the reply.
            is_context = self.options.mapping.get("context") == "messages"  # a dialogue to summarise
            has_request = not is_context and is_envelope(self._decoded(first.get("messages")))
            if has_request and names.isdisjoint(self._known["question"]):
                self.form = CHAT
                return aliases, {field: CHAT.paths[field] for field in ("question", "system")}
            if "retrievedcontext" in names:  # MLflow's evaluation sets call the question `request`
                return {**aliases, "question": (*aliases["question"], "request")}, {}
            return aliases, {}
        form = find_form(self.columns.keys)
        if form and form is not CHAT:
            self.form = form
            return aliases, {"context": "", **form.paths}
        mapped = self._decoded(first.get(self.options.mapping.get("response", "")))
        may_be_chat = form is CHAT or is_transcript(mapped)
        return self._adapt_lacking(aliases, lacking, has_text, may_be_chat)

    def _adapt_lacking(
        self, aliases: Aliases, lacking: list[str], has_text: bool, may_be_chat: bool
    ) -> tuple[Aliases, dict[str, str]]:
        """Looks for the `lacking` fields in chat messages, under their rarer names, and in a prompt."""
        keys, names = self.columns.keys, dict(aliases)
        if "context" in lacking and any(map(is_passage_column, keys)):
            lacking.remove("context")
        has_reply = "response" not in lacking or not REPLIES.isdisjoint(keys)
        values = (value for record in islice(self, 100) for value in record.row.values())
        if may_be_chat and has_reply and any(is_envelope(self._decoded(value)) for value in values):
            self.form = CHAT
            if "context" in lacking:
                names["context"] = OTHER_NAMES["context"]
            fields = ["question", "system", "response"] if "response" in lacking else ["question", "system"]
            return names, {field: CHAT.paths[field] for field in fields}

        for field in lacking:
            names[field] = ("text",) if field == "response" and has_text else OTHER_NAMES[field]
        if lacking:
            names["question"] = (*aliases["question"], *OTHER_NAMES["question"])
        has_context = not {plain(name) for name in names["context"]}.isdisjoint(map(plain, keys))
        if not has_context and PASTED.search(str(self.columns.sample.get("prompt"))):
            names["context"] = ("prompt",)
        return names, {}

    def _is_export(self, row: JsonObject) -> bool:
        """Tells whether a labelling tool wrote the row. A list of words under `labels` is only tags."""
        labels = (self._decoded(row.get(key)) for key in LABEL_ALIASES["spans"] if key != "spans")
        lists = (each for each in labels if isinstance(each, list))
        return "annotation_id" in row or any(not each or not isinstance(each[0], str) for each in lists)

    def _columns_named(self, names: Iterable[str]) -> list[str]:
        return [key for key in self.columns.keys if plain(key) in names]

    def _has_row_for_each_passage(self) -> bool:
        """Tells whether the columns are those of a retrieval's log, with one passage in each row."""
        context = self.columns.column_of("context")
        if self.form or self.is_own_form or not context or self.columns.further_passages:
            return False
        if not (self.columns.has("question") or self._columns_named(_REQUEST_IDS)):
            return False
        if plain(context) in map(plain, ONE_PASSAGE):
            return True
        return bool(self._columns_named(_PASSAGE_IDS)) and not self.columns.may_nest("context")

    def _join_passages(self) -> None:
        request_ids = self._columns_named(_REQUEST_IDS)
        is_numbered = bool(request_ids or self._columns_named(_PASSAGE_IDS))
        latest: list[Any] = [0, None]  # the number of the current request, and its question

        def cell(record: Record, field: str) -> Any:
            value = self.columns.get(record.row, field, self._is_cells)[1]
            return None if value == "" else value

        def request_of(record: Record) -> Any:
            if request_ids:
                return [record.row.get(key) for key in request_ids]
            # Without an id, a request is a run of rows with one question, which only the first may repeat.
            question = cell(record, "question")
            if question != latest[1] and not (question is None and is_numbered):
                latest[:] = latest[0] + 1, question
            return latest[0]

        def answer_of(record: Record) -> Any:
            if cell(record, "response") is None and is_numbered:
                return None
            return [cell(record, field) for field in ("response", "question", "spans")]

        rows = self.count
        self._replace_rows(join_passages(self, request_of, answer_of, self._passage_in))
        if self.count < rows:
            say(f"{self.name}: its {rows:,} rows hold the passages of {self.count:,} responses")

    def _passage_in(self, record: Record) -> Any:
        return self.get(record, "context", nested=True)[1]
