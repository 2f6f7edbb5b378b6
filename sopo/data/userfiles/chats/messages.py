"""Finds the text in chat messages, as OpenAI, Anthropic, Gemini, Bedrock, LangChain and others write them."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_cell, decode_json, document_text, holds_text, plain_name, search

# Our role for each speaker or type of part. A `call` is anything of the assistant's that is no answer.
_ROLES = re.compile(
    r"(?P<user>user|customer|human(message)?)"
    r"|(?P<assistant>assistant|ai(message(chunk)?)?|agent|model|(chat)?bot|(chat)?gpt|bard|bing)"
    r"|(?P<tool>tool(message)?|function|ipython|observation|document"
    r"|\w*([_-]result|_call_output|_call_response)|(mcp|file_search|web_search)_call)"
    r"|(?P<call>\w*(tool_use|[_-]call)|refusal)"
    r"|(?P<system>system(message)?|developer)|(?P<reasoning>(redacted_)?thinking|reasoning)"
    r"|(?P<attachment>base64|blob|ur[il]|(\w+_)?(image|audio|video|file)(_\w+)?)"
)
# Bedrock and Gemini give a part no type. It is a record with one of these keys, here as plain names.
_KEYED_PARTS = {
    "tooluse": "tool_use",
    "toolresult": "tool_result",
    "functioncall": "tool_use",
    "functionresponse": "tool_result",
    "executablecode": "tool_use",
    "codeexecutionresult": "tool_result",
    "reasoningcontent": "reasoning",
    "guardcontent": "text",
    "image": "image",
    "video": "video",
    "inlinedata": "file",
    "filedata": "file",
}
# How open models write a call in their text: at its start, or later and followed by JSON.
_TAGGED_CALL = re.compile(r"\A\s*<(tool_call|function_?call)>|<(tool_call|function_?call)>\s*\{")
_TEXT_PARTS = ("text", "input_text", "output_text")
_CHOICES = ("choices", "candidates", "generations")
# The keys under which a record may hold the text of each role, best first.
_TEXT_KEYS = ("messages", "message", "content", "contents", "parts", "text", "kwargs", "data")
_KEYS_BY_ROLE = {
    "user": ("question", "query", "input", "inputs", "request", "args", *_TEXT_KEYS, "prompt", "prompts"),
    "assistant": (*_CHOICES, "body", "answer", "output", "outputs", "response", "result", *_TEXT_KEYS),
    "tool": ("tool_result", "output", "response", "result", "results", *_TEXT_KEYS, "source"),
    "system": _TEXT_KEYS,
}
_BINARY_KEYS = ("data", "source", "image", "image_url", "file", "file_id", "file_data")
# The keys under which passages stand beside a question or an answer.
DOCUMENTS = (
    *("context", "contexts", "documents", "source_documents"),
    *("retrieved_context", "retrieved_contexts", "retrieval_context", "retrievalContext"),
    *("retrieved_documents", "retrieved_docs"),
)
# For a record with one of these keys, the path to the passages that Gemini retrieved for its answer.
_GROUNDING = {
    "groundingMetadata": "groundingMetadata.groundingChunks[].retrievedContext.text",
    "grounding_metadata": "grounding_metadata.grounding_chunks[].retrieved_context.text",
}
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "call_id", "id")
# How a record is known as a message, or as an envelope around some.
_SPEAKERS = ("user", "assistant", "tool", "model")
_ENVELOPE_KEYS = (
    *("messages", "conversations", "message", "content", "contents", "input", "output", "request"),
    *_CHOICES,
)
_ENVELOPES = ({"status_code", "body"}, {"model", "done"}, {"output", "citations"}, {"choices", "model"})


class Message(NamedTuple):
    # A group of `_ROLES`; `retrieved` for passages that stand outside any message; or `unknown`.
    role: str
    text: str = ""  # for an attachment or an unknown role, its name; for a call, the words before it
    call: Any = None  # for a call, what is logged of it; for a result, its call's `id` and `name`
    choice: int | None = None  # from 1, where the model gave several answers to one request


def is_envelope(value: Any, depth: int = 8) -> bool:
    """Tells whether a value holds chat messages. JSON that a model wrote as its answer does not."""
    if depth == 0:
        return False
    if isinstance(value, list):
        return any(is_envelope(item, depth - 1) for item in value)
    if not isinstance(value, dict):
        return False
    has_speaker = value.get("role") in _SPEAKERS or "speaker" in value
    is_typed = value.get("type") in ("human", "ai", "constructor", *_TEXT_PARTS)
    return (
        (has_speaker and not value.keys().isdisjoint(("content", "parts", "text")))
        or (is_typed and not value.keys().isdisjoint(_TEXT_KEYS))
        or (value.get("from") in ("human", "gpt") and "value" in value)
        or value.get("object") in ("response", "chat.completion", "text_completion")
        or isinstance(value.get("error"), dict)
        or any(keys <= value.keys() for keys in _ENVELOPES)
        or any(is_envelope(value.get(key), depth - 1) for key in _ENVELOPE_KEYS)
    )


def read_messages(value: Any, role: str) -> Iterator[Message]:
    """Yields the messages in a value, in order. Text that names no role has `role`."""
    if isinstance(value, dict):
        yield from _read_record(_with_usual_keys(value, role), role)
    elif isinstance(value, list):
        yield from _read_list(value, role)
    elif value not in (None, ""):
        yield Message(role, str(value))


def said_by(messages: Iterable[Message], role: str) -> list[str]:
    """Returns the distinct texts of one role, in order."""
    return list(dict.fromkeys(message.text for message in messages if message.role == role))


def without_replies(value: Any) -> Any:
    """Removes the assistant's messages from a value, such as a step that loads a chat's history gives."""
    if isinstance(value, list):
        return [without_replies(item) for item in value if not _is_reply(item)]
    if isinstance(value, dict):
        return {key: without_replies(field) for key, field in value.items()}
    return value


def _is_reply(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("role") or _kind(item)) in ("assistant", "ai", "AIMessage")


def _read_list(items: list[Any], role: str) -> Iterator[Message]:
    is_pair = len(items) == 2 and items[0] in ("system", "user", "human", "assistant", "ai")
    if is_pair and role != "tool":  # LangChain's short form of a message
        yield from read_messages({"role": items[0], "content": items[1]}, role)
    elif role == "assistant" and sum(isinstance(item, str) for item in items) > 1:
        yield Message("call")  # no one of several strings is the answer
    elif all(isinstance(item, dict) and item.get("type") in _TEXT_PARTS for item in items):
        yield from _join_parts(_read_items(items, role))
    else:
        yield from _read_items(items, role)


def _read_items(items: list[Any], role: str) -> Iterator[Message]:
    kinds = [_kind(item) if isinstance(item, dict) else "" for item in items]
    for place, item in enumerate(items):
        # OpenAI's Responses form lists a message's call as the item after it.
        if kinds[place : place + 2] == ["message", "function_call"]:
            yield from map(_as_aside, read_messages(item, role))
        else:
            yield from read_messages(item, role)


def _as_aside(message: Message) -> Message:
    """Marks the words that lead up to a call, such as "Let me search", as no final answer."""
    return Message("call", message.text) if message.role == "assistant" else message


def _with_usual_keys(record: JsonObject, outer: str) -> JsonObject:
    """Rewrites ShareGPT's messages, and other makers' parts, with `role`, `content` and `type`."""
    if "from" in record and "value" in record and (outer != "tool" or _ROLES.fullmatch(str(record["from"]))):
        return {"role": record["from"], "content": record["value"]}
    kind = str(record.get("type"))
    # Vercel's AI SDK keeps a call and its result in one part.
    if "state" in record and kind.startswith(("tool-", "dynamic-tool")):
        name = record.get("toolName") or kind.removeprefix("tool-")
        return {"type": "tool_result", "name": name, "output": record.get("output")}
    # Gemini's Python library writes every key of a part, in snake case.
    given = {plain_name(str(key)): value for key, value in record.items() if value is not None}
    given.pop("thoughtsignature", None)
    if len(given) == 1:
        ((key, part),) = given.items()
        if key in _KEYED_PARTS and isinstance(part, dict):
            return {**part, "type": _KEYED_PARTS[key]}
        if key == "document" and isinstance(part, dict) and isinstance(part.get("source"), dict):
            source = part["source"]
            text = source.get("text") or source.get("content")
            return {"type": "document", "content": text} if text else {"type": "file", "source": source}
    return record


def _read_record(record: JsonObject, outer: str) -> Iterator[Message]:
    """Yields the messages of one record, which stands in a text of the role `outer`."""
    kind = _kind(record)
    speaker = record.get("role") or record.get("speaker")
    named = _ROLES.fullmatch(str(speaker or kind).lower())
    role = str(named.lastgroup) if named else outer
    if record.get("thought") is True:
        role = "reasoning"
    if outer == "system" and role == "user":  # Gemini gives its instructions this role
        role = "system"
    key = _text_key(record, role)

    is_result = bool(named) and role == "tool"
    is_text_part = bool(key) and (is_result or kind in _TEXT_PARTS)
    is_binary = role == "attachment" and not record.keys().isdisjoint(_BINARY_KEYS)
    if outer == "tool" and not (is_text_part or is_binary):
        if not (is_result and "content" in record):  # which is an empty result, and not the tool's own data
            yield Message("tool", document_text(record) or json.dumps(record, ensure_ascii=False))
    elif role == "attachment":
        yield Message("attachment", str(speaker or kind))
    elif speaker and not named:
        yield Message("unknown", str(speaker))
    else:
        if role in ("user", "assistant"):
            yield from _read_beside(record, key, role, is_message=bool(named))
        yield from _read_content(record, key, role, is_message=bool(named))


def _text_key(record: JsonObject, role: str) -> str:
    """Returns the key under which a record holds its text, or nothing if it has none."""
    for key in _KEYS_BY_ROLE.get(role, ()):
        is_error_text = key == "message" and not isinstance(record.get(key), dict)
        if record.get(key) not in (None, "", []) and not is_error_text:
            return key
    return ""


def _read_content(record: JsonObject, key: str, role: str, is_message: bool) -> list[Message]:
    """Returns the text under `key`, followed by any calls of tools."""
    content = record[key] if key else None
    if isinstance(content, str) and content.startswith('[{"type"') and is_envelope(decode_json(content)):
        content = decode_json(content)  # a tracer may store a message's parts as a string
    if key in _CHOICES and isinstance(content, list):
        return _read_choices(content)
    calls = record.get("tool_calls") or record.get("function_call")
    if role == "assistant" and isinstance(content, str) and (tag := _TAGGED_CALL.search(content)):
        calls = calls or content[tag.start() :]
        content = content[: tag.start()]
    said = list(read_messages(content, role))
    if is_message:
        said = list(_join_parts(said))

    if calls:
        said.append(Message("call", call=calls))
    elif role == "call" or (role == "assistant" and is_message and content is None):
        said.append(Message("call", call=record))

    if role == "tool" and is_message:
        return [_as_result(message, record) for message in said or [Message("tool")]]
    if role == "assistant" and (is_message or calls):
        places = [place for place, message in enumerate(said) if message.role == "call" and message.call]
        last_call = max(places, default=0)
        said[:last_call] = map(_as_aside, said[:last_call])
    return said


def _read_choices(choices: list[Any]) -> list[Message]:
    if len(choices) == 1 and isinstance(choices[0], list):  # LangChain has a list for each prompt
        choices = choices[0]
    if len(choices) == 1:
        return list(read_messages(choices[0], "assistant"))
    return [
        message._replace(choice=number)
        for number, choice in enumerate(choices, 1)
        for message in read_messages(choice, "assistant")
    ]


def _as_result(message: Message, record: JsonObject) -> Message:
    """Gives a tool's result the `id` and `name` of its call, from its part or the record around that."""
    if message.role != "tool":
        return message
    known = message.call or {}
    call_id = known.get("id") or next((record[key] for key in _CALL_IDS if record.get(key)), None)
    return message._replace(call={"id": call_id, "name": known.get("name") or record.get("name")})


def _kind(record: JsonObject) -> str:
    """Returns a part's type, or the class of an object that LangChain stored."""
    path = record.get("id")
    if record.get("lc") and path and isinstance(path, list):
        return str(path[-1])
    return str(record.get("type"))


def _read_beside(record: JsonObject, key: str, role: str, is_message: bool) -> Iterator[Message]:
    """Yields the system prompt, passages and history that a record holds beside its text under `key`."""
    for name in _SYSTEM_KEYS:
        if name in record:
            yield from read_messages(record[name], "system")
    grounding = [search(path, record) or None for name, path in _GROUNDING.items() if name in record]
    for documents in [*(decode_cell(record[name]) for name in DOCUMENTS if name in record), *grounding]:
        if isinstance(documents, dict) and ("intent" in documents or "citations" in documents):
            documents = documents.get("citations") or []  # Azure's `intent` is the model's own query
        if documents not in (None, ""):
            for passage in list(read_messages(documents, "tool")) or [Message("tool")]:
                is_outside = passage.role == "tool" and not is_message
                yield passage._replace(role="retrieved") if is_outside else passage
    if is_message and record.get("sources"):  # in any other record, the model may have written them
        sources = decode_cell(record["sources"])
        for source in filter(holds_text, sources if isinstance(sources, list) else [sources]):
            yield from read_messages(source, "tool")
    called = record.get("toolsCalled") or record.get("tools_called")  # as DeepEval has them
    for call in called if isinstance(called, list) else []:
        if isinstance(call, dict) and call.get("output") is not None:
            yield from read_messages(
                {"role": "tool", "name": call.get("name"), "output": call["output"]}, role
            )
    if key != "messages" and not is_message and is_envelope(record.get("messages")):
        yield from read_messages(record["messages"], role)  # an agent's state has them beside its answer


def _join_parts(parts: Iterable[Message]) -> Iterator[Message]:
    """Joins a message's parts into one text. Each result of a tool stays a passage of its own."""
    for role, same in groupby(parts, lambda part: part.role):
        if role == "assistant":
            yield Message(role, "".join(part.text for part in same))
        elif role in ("user", "system"):
            yield Message(role, "\n".join(part.text for part in same))
        else:
            yield from same
