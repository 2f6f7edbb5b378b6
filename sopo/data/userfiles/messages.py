"""The text in chat messages and their envelopes, as OpenAI, Anthropic, LangChain and others write them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sopo.data.userfiles.cells import decode_cell

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "agent", "model"), "assistant"),
    **dict.fromkeys(("system", "developer", "thinking", "reasoning"), "unread"),
    **dict.fromkeys(("tool_use", "server_tool_use", "function_call", "tool_call"), "call"),
    **dict.fromkeys(
        ("tool", "function", "tool_result", "tool_call_response", "function_call_output"), "tool"
    ),
    **dict.fromkeys(("file_search_call", "mcp_call", "search_result", "document"), "tool"),
}
_HOLD_TEXT = ("messages", "message", "content", "parts", "text", "kwargs", "data")
_HOLD = {
    "user": ("question", "query", "input", "request", *_HOLD_TEXT, "prompt"),
    "assistant": (
        "choices",
        "candidates",
        "answer",
        "output",
        "response",
        "result",
        "generations",
        *_HOLD_TEXT,
    ),
    "tool": ("tool_result", "output", "response", "result", "results", "source", *_HOLD_TEXT),
}
_HOLD_MESSAGES = ("messages", "message", "choices", "candidates", "content", "input", "output", "request")


class Turn(NamedTuple):
    role: str
    text: str


def is_envelope(value: Any) -> bool:
    """JSON that a model wrote as its answer is not one."""
    if not isinstance(value, dict):
        return isinstance(value, list) and any(map(is_envelope, value))
    is_message = _speaker(value) in _ROLES and not value.keys().isdisjoint(("content", "parts", "text"))
    is_reply = value.get("object") in ("response", "chat.completion", "text_completion")
    return is_message or is_reply or any(is_envelope(value.get(key)) for key in _HOLD_MESSAGES)


def decoded(value: Any) -> Any:
    """Tracers store JSON as a string."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value[:1] == '"' else decode_cell(value)
    return value


def turns(value: Any, role: str) -> Iterator[Turn]:
    """`role` is that of text which names none."""
    if isinstance(value, list):
        yield from (turn for item in value for turn in turns(item, role))
    elif isinstance(value, dict):
        yield from _record_turns(value, role)
    elif value not in (None, ""):
        yield Turn(role, str(value))


def _record_turns(record: dict[str, Any], outer: str) -> Iterator[Turn]:
    kind, speaker = str(record.get("type")), _speaker(record)
    if (
        outer == "tool" and kind != "text" and "tool" not in (_ROLES.get(kind), speaker)
    ):  # the tool's own data
        yield Turn(outer, str(record.get("page_content") or json.dumps(record, ensure_ascii=False)))
        return
    role = "unread" if record.get("thought") else _ROLES.get(speaker, outer)
    inner = next((record[key] for key in _HOLD.get(role, ()) if record.get(key) not in (None, "", [])), None)
    found = turns(inner, role)
    if speaker in _ROLES and role != "tool":  # a message's parts are one text
        joint = "" if role == "assistant" else "\n"
        for each, parts in groupby(found, itemgetter(0)):
            texts = [part.text for part in parts]
            yield from (Turn(each, text) for text in (texts if each == "tool" else [joint.join(texts)]))
    else:
        yield from found
    if role == "call" or record.get("tool_calls"):
        yield Turn("call", "")


def _speaker(record: dict[str, Any]) -> str:
    return str(record.get("role") or record.get("speaker") or record.get("type")).lower()
