"""Which messages and results of tools are evidence. The model's own answer never is."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_cell, strings_in
from sopo.data.userfiles.columns import plain
from sopo.data.userfiles.messages import Turn

# The plain names of tools by which an agent hands in its answer.
_ANSWERING = re.compile(
    r"(submit|give|send|return|provide|generate|write)?(final)?(answer|response|reply|respond)(tool|touser)?"
    r"|finish|finalresult|finaloutput"
)
LOOKS_UP = re.compile(r"retriev|search|look_?up|find|fetch|query|faq|^get|^read", re.IGNORECASE)  # in a name
_FEW_WORDS = 3  # as in a name that is looked up, or in a receipt such as "Message sent:"
_SENTENCE_BREAK = re.compile(r"[.?!:]\s+|[\n\u3002\uff1f\uff01]")
_INSTRUCTION = re.compile(
    r"\W*(you(.re| are| must| should| will| help)|your (task|job|role)|be|act|answer|respond|reply|use|keep"
    r"|cite|say|always|never|only|do not|don.t|please|if you)\b",
    re.IGNORECASE,
)


class UnclearEvidence(InputError):
    """The log does not tell whether a text was found or written. The reader adds the row's place."""


def is_answering(name: str) -> bool:
    return bool(_ANSWERING.fullmatch(plain(name)))


def is_instruction(text: str) -> bool:
    """Whether each sentence of a system message only tells the model how to behave."""
    return all(map(_INSTRUCTION.match, _sentences(text)))


def may_hold_passages(message: str) -> bool:
    """Whether a user's message is more than one sentence."""
    return len(_sentences(message)) > 1


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_BREAK.split(text) if sentence.strip()]


def tool_results(conversation: Sequence[Turn], answers: Sequence[str]) -> Iterator[str]:
    """The results in a conversation, empty ones too, without what only hands back the model's words."""
    written: set[str] = set()
    calls: list[JsonObject] = []
    for role, same in groupby(conversation, lambda turn: turn.role):
        group = list(same)
        if role == "call":
            calls = [call for turn in group for call in _calls(turn.call)]
            written.update(strings_in([turn.call for turn in group]))
        elif role == "tool":
            results = [turn for turn in group if turn.call is not None]
            for place, result in enumerate(results):
                name = _tool_name(result, calls, place if len(results) == len(calls) else None)
                if not is_answering(name):
                    yield from without_echo(result.text, name, written, answers)
            yield from (turn.text for turn in group if turn.call is None)  # documents beside a message
        elif role in ("user", "assistant"):
            calls = []


def _calls(logged: Any) -> Iterator[JsonObject]:
    """The `id` and `name` of each call."""
    for call in logged if isinstance(logged, list) else [logged]:
        if isinstance(call, dict):
            named = call["function"] if isinstance(call.get("function"), dict) else call
            call_id = call.get("call_id") or call.get("tool_call_id") or call.get("id")
            yield {"id": call_id, "name": str(named.get("name") or "")}


def _tool_name(result: Turn, calls: Sequence[JsonObject], place: int | None) -> str:
    """The tool that gave a result: by its name, its call's id, or else its `place` among the calls."""
    if result.call["name"]:
        return str(result.call["name"])
    own = [call for call in calls if call["id"] and call["id"] == result.call["id"]]
    names = [str(call["name"]) for call in own or (calls if place is None else [calls[place]])]
    if len(set(map(is_answering, names))) > 1:
        shown = "` or `".join(names)
        raise UnclearEvidence(f"a result has no call's id, and could be that of `{shown:.80}`")
    return names[0] if names else ""


def without_echo(result: str, name: str, written: set[str], answers: Sequence[str]) -> list[str]:
    """A result, without an answer that it repeats from what the model has `written` to tools."""
    if result.strip() and result.strip() in written and any(result.strip() in answer for answer in answers):
        return []
    texts = list(strings_in(result))
    sent = (answer for answer in map(str.strip, answers) if answer and answer in written)
    echo = next((answer for answer in sent if any(answer in text for text in texts)), None)
    if echo is None or (LOOKS_UP.search(name) and len(echo.split()) <= _FEW_WORDS):
        return [result]
    if isinstance(record := decode_cell(result), dict):
        rest = {key: field for key, field in record.items() if echo not in strings_in(field)}
        if not any(echo in text for text in strings_in(rest)):
            return [json.dumps(rest, ensure_ascii=False)] if rest else []
    if len(" ".join(texts).replace(echo, "").split()) <= _FEW_WORDS:
        return []
    raise UnclearEvidence(f"the result of `{name or 'a tool':.40}` repeats the answer, which the model sent")
