"""The evidence in a trace's steps, each of which has a `name`, `kind`, `input` and `output`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import strings_in
from sopo.data.userfiles.columns import ALIASES, plain
from sopo.data.userfiles.evidence import LOOKS_UP, UnclearEvidence, is_answering, without_echo
from sopo.data.userfiles.messages import DOCUMENTS, Turn, is_envelope, turns

_MODEL_CALLS = ("generation", "llm", "chatmodel")  # as kinds of step
_SOURCES = ("retriever", "tool")  # likewise
# In the name of a step that writes an answer: `RetrievalQA`, but not `qa_retriever`.
_WRITES = re.compile(
    r"(chain|pipeline|agent|generat|llm|chat|qa|writ|answer(?!s)|queryengine)(?!.*(retriev|search|lookup))"
)
_PASSAGE_KEYS = (*DOCUMENTS, *ALIASES["context"], "docs", "hits", "chunks", "sources", "source_nodes")
_ANSWER_KEYS = (*ALIASES["response"], "result", "generation")
_CITATION = re.compile(r"\[[^\[\]]{1,40}\]")


def traced_results(steps: Sequence[JsonObject], answers: Sequence[str]) -> Iterator[str]:
    """What retrievers and tools gave. One that found nothing gives an empty text."""
    for step in steps:
        name, kind = str(step["name"]), plain(str(step["kind"]))
        is_source = kind in _SOURCES or "etriev" in name.lower()
        if not is_source or is_answering(name) or step["output"] is None:
            continue
        written = set(strings_in(step["input"])) if kind == "tool" else set()
        # What the model sent to a tool is surely its own, so the names need not tell.
        is_sent = not written.isdisjoint(map(str.strip, answers))
        for part in [step["output"]] if is_sent else _found(name, kind, step["output"], answers):
            for text in [turn.text for turn in turns(part, "tool") if turn.role == "tool"] or [""]:
                yield from without_echo(text, name, written, answers)


def traced_prompt(
    steps: Sequence[JsonObject], answers: Sequence[str], found: Sequence[str]
) -> Iterator[Turn]:
    """The messages to the call that wrote the answer, without the templates that hold a `found` passage."""
    for step in steps:
        is_model = plain(str(step["kind"])) in _MODEL_CALLS
        if is_model and not set(map(str.strip, answers)).isdisjoint(strings_in(step["output"])):
            messages = turns(step["input"], "user")
            yield from (turn for turn in messages if not any(text and text in turn.text for text in found))


def _found(name: str, kind: str, output: Any, answers: Sequence[str]) -> list[Any]:
    """The parts of a step's output that it found and did not write."""
    copies = {key for key, text in _loose_texts(output) if _is_answer(text, answers)}
    writes = bool(_WRITES.search(plain(name))) or kind in (*_MODEL_CALLS, "agent")
    if writes and (copies or kind not in _SOURCES):
        if copies or not isinstance(output, str):
            return list(_without_answer(output, answers))
    elif writes:  # typed as a source, so only a text that is much like the answer is in doubt
        if not any(_overlaps(text, answers) for _, text in _loose_texts(output)):
            return [output]
    elif not copies or _is_copied_passage(name, kind, output, copies):
        return [output]
    elif isinstance(output, dict) and not output.keys().isdisjoint(_PASSAGE_KEYS):
        return list(_without_answer(output, answers))
    raise UnclearEvidence(f"the output of the step `{name:.40}` could be a passage or the model's own answer")


def _is_copied_passage(name: str, kind: str, output: Any, keys: set[str]) -> bool:
    """Whether the text under `keys`, which is the answer word for word, was surely looked up."""
    if kind == "tool":
        return bool(LOOKS_UP.search(name))
    if isinstance(output, list):
        return kind == "retriever" or (keys.isdisjoint(_ANSWER_KEYS) and not is_envelope(output))
    return kind == "retriever" and keys.isdisjoint(_ANSWER_KEYS)


def _loose_texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text that is not plainly a passage, with its key."""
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
    """The parts of a chain's output other than its answer, its question and its messages."""
    if isinstance(value, list):
        for item in value:
            yield from _without_answer(item, answers)
    elif not any(key in _ANSWER_KEYS or _is_answer(text, answers) for key, text in _loose_texts(value)):
        yield from [] if is_envelope(value) else [value]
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
    """Without case, punctuation or marks such as `[1]`, which an app may add to the model's answer."""
    return plain(_CITATION.sub("", text)) or text.strip()


def _is_answer(text: str, answers: Sequence[str]) -> bool:
    return _wording(text) in map(_wording, answers)


def _overlaps(text: str, answers: Sequence[str]) -> bool:
    """Whether a text holds an answer or is held by one, and the shorter is most of the longer."""
    pairs = (sorted((_wording(text), _wording(answer)), key=len) for answer in answers)
    return any(shorter in longer and 2 * len(shorter) > len(longer) for shorter, longer in pairs)
