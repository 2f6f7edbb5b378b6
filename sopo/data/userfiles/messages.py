"""The text in chat messages and their envelopes, as OpenAI, Anthropic, LangChain and others write them."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sopo.core.files import JsonObject

# By a message's role, or a part's type. A `call` is anything of the assistant's that is no answer.
_ROLES = re.compile(
    r"(?P<user>user|human(message)?)|(?P<assistant>assistant|ai(message)?|agent|model|(chat)?bot|gpt)"
    r"|(?P<tool>tool(message)?|function|ipython|observation|document"
    r"|\w*(_result|_call_output|_call_response)|(mcp|file_search)_call)"
    r"|(?P<call>\w*(tool_use|_call)|refusal)"
    r"|(?P<system>system(message)?|developer)|(?P<reasoning>(redacted_)?thinking|reasoning)"
    r"|(?P<attachment>base64|blob|ur[il]|(\w+_)?(image|audio|video|file)(_\w+)?)"
)
_HOLD_TEXT = ("messages", "message", "content", "parts", "text", "kwargs", "data")
_HOLD = {
    "user": ("question", "query", "input", "request", "args", *_HOLD_TEXT, "prompt"),
    "assistant": ("choices", "candidates", "body", "answer", "output", "response", "result", *_HOLD_TEXT),
    "tool": ("tool_result", "output", "response", "result", "results", *_HOLD_TEXT, "source"),
    "system": _HOLD_TEXT,
}
_HOLD_BYTES = ("data", "source", "image_url", "file", "file_id", "file_data")
DOCUMENTS = ("context", "documents", "source_documents")  # as chains give them beside a question or answer
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")  # as requests give it
_HOLD_MESSAGES = ("messages", "message", "choices", "candidates", "content", "input", "output", "request")
_ENVELOPES = ({"status_code", "body"}, {"model", "done"}, {"output", "citations"}, {"choices", "model"})
_TEXT_PARTS = ("text", "input_text", "output_text")
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id", "id")


class Turn(NamedTuple):
    role: str  # a group of _ROLES, or `unknown`
    text: str = ""  # for an attachment or an unknown role, its name
    call: Any = None  # for a call, what is logged of it; for a result, its call's `id` and `name`


def is_envelope(value: Any, depth: int = 8) -> bool:
    """JSON that a model wrote as its answer is not one."""
    if not (depth and isinstance(value, dict)):
        return bool(depth) and isinstance(value, list) and any(is_envelope(v, depth - 1) for v in value)
    is_message = value.get("role") in ("user", "assistant", "tool", "model") or "speaker" in value
    is_typed = value.get("type") in ("human", "ai", "constructor", *_TEXT_PARTS)
    return (
        (is_message and not value.keys().isdisjoint(("content", "parts", "text")))
        or (is_typed and not value.keys().isdisjoint(_HOLD_TEXT))
        or value.get("object") in ("response", "chat.completion", "text_completion")
        or isinstance(value.get("error"), dict)
        or any(keys <= value.keys() for keys in _ENVELOPES)
        or any(is_envelope(value.get(key), depth - 1) for key in _HOLD_MESSAGES)
    )


def turns(value: Any, role: str) -> Iterator[Turn]:
    """`role` is that of text which names none."""
    if isinstance(value, dict):
        yield from _record_turns(value, role)
    elif not isinstance(value, list):
        yield from [] if value in (None, "") else [Turn(role, str(value))]
    elif role == "assistant" and sum(isinstance(item, str) for item in value) > 1:
        yield Turn("call")  # no one of several strings is the answer
    else:
        found = _listed_turns(value, role)
        is_one_text = all(isinstance(item, dict) and item.get("type") in _TEXT_PARTS for item in value)
        yield from _joined(found) if is_one_text else found


def _listed_turns(items: list[Any], role: str) -> Iterator[Turn]:
    """The Responses form lists a message's call as the item after it."""
    kinds = [_kind(item) if isinstance(item, dict) else "" for item in items]
    for place, item in enumerate(items):
        is_calling = kinds[place : place + 2] == ["message", "function_call"]
        yield from map(_as_aside, turns(item, role)) if is_calling else turns(item, role)


def _as_aside(turn: Turn) -> Turn:
    """Words that lead up to a call, such as "Let me search", are no answer."""
    return Turn("call") if turn.role == "assistant" else turn


def _record_turns(record: JsonObject, outer: str) -> Iterator[Turn]:
    kind = _kind(record)
    speaker = record.get("role") or record.get("speaker")
    named = _ROLES.fullmatch(str(speaker or kind).lower())
    role = "reasoning" if record.get("thought") is True else str(named.lastgroup) if named else outer
    if outer == "system" and role == "user":  # Gemini gives its instructions this role
        role = outer
    keys = (key for key in _HOLD.get(role, ()) if key != "message" or isinstance(record.get(key), dict))
    key = next((key for key in keys if record.get(key) not in (None, "", [])), "")
    inner = record[key] if key else None
    is_part = inner is not None and (kind in _TEXT_PARTS or (named and role == "tool"))
    is_binary = role == "attachment" and not record.keys().isdisjoint(_HOLD_BYTES)
    if outer == "tool" and not (is_part or is_binary):
        is_empty_result = named and role == "tool" and "content" in record
        if not is_empty_result:  # the tool's own data
            yield Turn(outer, str(record.get("page_content") or json.dumps(record, ensure_ascii=False)))
        return
    if role == "attachment" or (speaker and not named):
        yield Turn(role if named else "unknown", str(speaker or kind))
        return
    yield from _beside(record, key, role, is_message=bool(named))
    said = list(_joined(turns(inner, role)) if named else turns(inner, role))
    is_silent = role == "assistant" and named and inner is None
    if calls := record.get("tool_calls") or record.get("function_call"):
        said.append(Turn("call", call=calls))
    elif role == "call" or is_silent:
        said.append(Turn("call", call=record))
    if role == "tool" and named:
        said = [_as_result(turn, record) for turn in said or [Turn("tool")]]
    elif role == "assistant" and (named or calls):
        last = max((place for place, turn in enumerate(said) if turn.role == "call" and turn.call), default=0)
        said[:last] = map(_as_aside, said[:last])
    yield from said


def _as_result(turn: Turn, message: JsonObject) -> Turn:
    """With the `id` and `name` of its call, which a part or the message around it may give."""
    if turn.role != "tool":
        return turn
    known = turn.call or {}
    call_id = known.get("id") or next(filter(None, map(message.get, _CALL_IDS)), None)
    return turn._replace(call={"id": call_id, "name": known.get("name") or message.get("name")})


def _kind(record: JsonObject) -> str:
    """A part's type, or the class of an object that LangChain stored."""
    path = record.get("id")
    return str(path[-1] if record.get("lc") and path and isinstance(path, list) else record.get("type"))


def _beside(record: JsonObject, key: str, role: str, is_message: bool) -> Iterator[Turn]:
    """What a record holds beside its text, which is under `key`."""
    if role not in ("user", "assistant"):
        return
    for name in _SYSTEM:
        yield from turns(record.get(name), "system")
    for name in DOCUMENTS:
        yield from [Turn("tool")] if record.get(name) == [] else turns(record.get(name), "tool")
    if key != "messages" and not is_message and is_envelope(record.get("messages")):
        yield from turns(record["messages"], role)  # an agent's state has them beside its answer


def _joined(parts: Iterator[Turn]) -> Iterator[Turn]:
    """A message's parts are one text, except that each result is a passage."""
    for role, same in groupby(parts, lambda part: part.role):
        if role in ("user", "assistant", "system"):
            yield Turn(role, ("" if role == "assistant" else "\n").join(part.text for part in same))
        else:
            yield from same
