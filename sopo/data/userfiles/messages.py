"""The text in chat messages and their envelopes, as OpenAI, Anthropic, LangChain and others write them."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sopo.core.files import Row

# By a message's role, or a part's type. A `call` is anything of the assistant's that is no answer.
_ROLES = re.compile(
    r"(?P<user>user|human(message)?)|(?P<assistant>assistant|ai(message)?|agent|model)"
    r"|(?P<tool>tool(message)?|function|document|\w*(_result|_call_output|_call_response)|(mcp|file_search)_call)"
    r"|(?P<call>\w*(tool_use|_call)|refusal)"
    r"|(?P<unread>system(message)?|developer|thinking|reasoning|base64|blob|ur[il]|\w*(image|audio|file)\w*)"
)
_HOLD_TEXT = ("messages", "message", "content", "parts", "text", "kwargs", "data")
_HOLD = {
    "user": ("question", "query", "input", "request", "args", *_HOLD_TEXT, "prompt"),
    "assistant": ("choices", "candidates", "body", "answer", "output", "response", "result", *_HOLD_TEXT),
    "tool": ("tool_result", "output", "response", "result", "results", *_HOLD_TEXT, "source"),
}
_HOLD_MESSAGES = ("messages", "message", "choices", "candidates", "content", "input", "output", "request")
_ENVELOPES = ({"status_code", "body"}, {"model", "done"}, {"output", "citations"}, {"choices", "model"})
_TEXT_PARTS = ("text", "input_text", "output_text")


class Turn(NamedTuple):
    role: str
    text: str = ""


def is_envelope(value: Any, depth: int = 8) -> bool:
    """JSON that a model wrote as its answer is not one."""
    if not (depth and isinstance(value, dict)):
        return bool(depth) and isinstance(value, list) and any(is_envelope(v, depth - 1) for v in value)
    is_message = value.get("role") in ("user", "assistant", "tool", "model") or "speaker" in value
    return (
        (is_message and not value.keys().isdisjoint(("content", "parts", "text")))
        or value.get("type") in ("human", "ai", "constructor", *_TEXT_PARTS)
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
        found = (turn for item in value for turn in turns(item, role))
        is_one_text = all(isinstance(item, dict) and item.get("type") in _TEXT_PARTS for item in value)
        yield from _joined(found) if is_one_text else found


def _record_turns(record: Row, outer: str) -> Iterator[Turn]:
    kind = str(record["id"][-1] if record.get("lc") and record.get("id") else record.get("type"))
    named = _ROLES.fullmatch(str(record.get("role") or record.get("speaker") or kind).lower())
    role = "unread" if record.get("thought") else str(named.lastgroup) if named else outer
    keys = (key for key in _HOLD.get(role, ()) if key != "message" or isinstance(record.get(key), dict))
    inner = next((record[key] for key in keys if record.get(key) not in (None, "", [])), None)
    is_part = inner is not None and (kind in _TEXT_PARTS or (named and role == "tool"))
    if outer == "tool" and not is_part and not (role == "unread" and "role" not in record):
        if named is None or inner is not None or "content" not in record:  # the tool's own data
            yield Turn(outer, str(record.get("page_content") or json.dumps(record, ensure_ascii=False)))
        return
    if role == "assistant" and named:
        yield from turns(record.get("context"), "tool")  # Azure's conversations
    yield from _joined(turns(inner, role)) if named else turns(inner, role)
    is_silent = role == "assistant" and named and inner is None
    if role == "call" or is_silent or record.get("tool_calls") or record.get("function_call"):
        yield Turn("call")


def _joined(parts: Iterator[Turn]) -> Iterator[Turn]:
    """A message's parts are one text, except that each result is a passage."""
    for role, same in groupby(parts, lambda part: part.role):
        texts, joint = [part.text for part in same], "" if role == "assistant" else "\n"
        yield from (Turn(role, text) for text in (texts if role == "tool" else [joint.join(texts)]))
