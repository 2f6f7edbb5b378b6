"""Finds the evidence in the steps of a trace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_json, is_reference, plain, strings_in
from sopo.data.userfiles.chats.evidence import (
    LOOKS_UP,
    UnclearEvidence,
    is_answering,
    without_echo,
)
from sopo.data.userfiles.chats.messages import (
    DOCUMENTS,
    Message,
    is_envelope,
    read_messages,
    said_by,
    without_replies,
)
from sopo.data.userfiles.chats.pasted import without_own_words
from sopo.data.userfiles.columns import ALIASES

# Our name for each tracer's kinds of step.
_KINDS = dict.fromkeys(
    ("generation", "llm", "chatmodel", "chat", "textcompletion", "generatecontent"), "model"
)
_KINDS |= {"retrieval": "retriever", "executetool": "tool", "invokeagent": "agent"}
_SOURCES = ("retriever", "tool")
# In the name of a step that writes an answer: `RetrievalQA`, but not `qa_retriever`.
_WRITES = re.compile(
    r"(chain|pipeline|agent|generat|llm|chat|qa|writ|answer(?!s)|queryengine)(?!.*(retriev|search|lookup))"
)
_PASSAGE_KEYS = (*DOCUMENTS, *ALIASES["context"], "docs", "hits", "chunks", "sources", "source_nodes")
_ANSWER_KEYS = (*ALIASES["response"], "result", "generation")
_CITATION = re.compile(r"\[[^\[\]]{1,40}\]")


@dataclass(frozen=True)
class Step:
    name: str
    kind: str  # `model`, `retriever`, `tool`, `agent`, or the tracer's own word for any other
    input: Any
    output: Any
    system: Any = None  # the system prompt, where a tracer keeps it apart from the input
    start: str = ""  # in the tracer's own notation, which sorts as text
    end: str = ""

    @classmethod
    def of(cls, logged: JsonObject) -> "Step":
        kind = plain(str(decode_json(logged.get("kind"))))
        return cls(
            name=str(logged.get("name")),
            kind=_KINDS.get(kind, kind),
            input=decode_json(logged.get("input")),
            output=decode_json(logged.get("output")),
            system=decode_json(logged.get("system")),
            start=str(logged.get("start") or ""),
            end=str(logged.get("end") or ""),
        )

    @property
    def is_source(self) -> bool:
        """Whether the step may have looked something up."""
        return self.kind in _SOURCES or (self.kind != "model" and "etriev" in self.name.lower())

    @property
    def answers(self) -> list[str]:
        return [text.strip() for text in said_by(read_messages(self.output, "assistant"), "assistant")]

    def has_written(self, answers: Sequence[str]) -> bool:
        """Tells whether this is a call of a model that gave one of the answers."""
        return self.kind == "model" and not set(map(str.strip, answers)).isdisjoint(strings_in(self.output))


def traced_results(steps: Sequence[Step], answers: Sequence[str]) -> Iterator[str]:
    """Yields what retrievers and tools gave. One that found nothing gives an empty text."""
    for step in _before_answer(steps, answers):
        if not step.is_source or is_answering(step.name) or step.output is None:
            continue
        if step.output and isinstance(step.output, list) and all(map(is_reference, step.output)):
            continue
        written = set(strings_in(step.input)) if step.kind == "tool" else set()
        # What the model sent to a tool is surely its own, so the names need not tell.
        is_sent = not written.isdisjoint(map(str.strip, answers))
        for part in [step.output] if is_sent else _found(step, answers):
            for text in said_by(read_messages(without_replies(part), "tool"), "tool") or [""]:
                yield from without_echo(text, step.name, written, answers)


def _before_answer(steps: Sequence[Step], answers: Sequence[str]) -> Sequence[Step]:
    """Leaves out the steps that began after the model had written its answer, which it cannot have seen."""
    ends = [step.end for step in steps if step.has_written(answers)]
    if not (ends and all(ends)):
        return steps
    last = max(ends)
    # Times that are written in two ways, such as with and without a fraction, do not sort as text.
    return [step for step in steps if step.start <= last or len(step.start) != len(last)]


def traced_prompt(steps: Sequence[Step], answers: Sequence[str], history: Sequence[str]) -> list[Message]:
    """Returns the messages to the calls that wrote the answer, without the model's own earlier words.

    An app may paste a draft, or the answers in the chat's `history`, into a prompt of its own.
    """
    own_words = list(history)
    prompt: list[Message] = []
    for step in steps:
        if step.kind != "model":
            continue
        if step.has_written(answers):
            for message in [*read_messages(step.system, "system"), *read_messages(step.input, "user")]:
                prompt.append(without_own_words(message, own_words))
        own_words += step.answers
    return prompt


def _found(step: Step, answers: Sequence[str]) -> list[Any]:
    """Returns the parts of a step's output that it found and did not write."""
    name, kind, output = step.name, step.kind, step.output
    copies = {key for key, text in _loose_texts(output) if _is_answer(text, answers)}
    writes = bool(_WRITES.search(plain(name))) or kind == "agent"
    if writes and (copies or kind not in _SOURCES):
        if copies or not isinstance(output, str):
            return list(_without_answer(output, answers))
    elif writes:  # it is typed as a source, so only a text that is much like the answer is in doubt
        if not any(_overlaps(text, answers) for _, text in _loose_texts(output)):
            return [output]
    elif not copies or _is_copied_passage(name, kind, output, copies):
        return [output]
    elif isinstance(output, dict) and not output.keys().isdisjoint(_PASSAGE_KEYS):
        return list(_without_answer(output, answers))
    raise UnclearEvidence(f"the output of the step `{name:.40}` could be a passage or the model's own answer")


def _is_copied_passage(name: str, kind: str, output: Any, keys: set[str]) -> bool:
    """Tells whether the text under `keys`, which is the answer word for word, was surely looked up."""
    if kind == "tool":
        return bool(LOOKS_UP.search(name))
    if isinstance(output, list):
        return kind == "retriever" or (keys.isdisjoint(_ANSWER_KEYS) and not is_envelope(output))
    return kind == "retriever" and keys.isdisjoint(_ANSWER_KEYS)


def _loose_texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields each text that is not plainly a passage, with its key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _loose_texts(item, key)
    elif isinstance(value, dict) and not _is_document(value):
        for name, field in value.items():
            if name not in _PASSAGE_KEYS:
                yield from _loose_texts(field, name)


def _without_answer(value: Any, answers: Sequence[str]) -> Iterator[Any]:
    """Yields the parts of a chain's output other than its answer, its question and its messages."""
    if isinstance(value, list):
        for item in value:
            yield from _without_answer(item, answers)
    elif not any(key in _ANSWER_KEYS or _is_answer(text, answers) for key, text in _loose_texts(value)):
        if not is_envelope(value):
            yield value
    elif isinstance(value, dict) and not ("content" in value and is_envelope(value)):
        for key, field in value.items():
            if key in _PASSAGE_KEYS:
                yield field
            elif key in ALIASES["question"]:
                continue
            elif isinstance(field, dict | list):
                yield from _without_answer(field, answers)
            elif isinstance(field, str) and not (key in _ANSWER_KEYS or _is_answer(field, answers)):
                yield {key: field}


def _is_document(record: JsonObject) -> bool:
    return "page_content" in record or ("score" in record and record.keys().isdisjoint(_ANSWER_KEYS))


def _wording(text: str) -> str:
    """Strips case, punctuation and marks such as `[1]`, which an app may add to the model's answer."""
    return plain(_CITATION.sub("", text)) or text.strip()


def _is_answer(text: str, answers: Sequence[str]) -> bool:
    return _wording(text) in map(_wording, answers)


def _overlaps(text: str, answers: Sequence[str]) -> bool:
    """Tells whether a text and an answer are mostly the same, and one holds the other."""
    pairs = (sorted((_wording(text), _wording(answer)), key=len) for answer in answers)
    return any(shorter in longer and 2 * len(shorter) > len(longer) for shorter, longer in pairs)
