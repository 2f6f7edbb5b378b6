"""How providers differ: in the options that they refuse, their errors, and the ends of their replies."""

import json
import re
from typing import Any

import jmespath

from sopo.core.chat import NORMAL_END, ChatFailure, Reply
from sopo.core.files import JsonObject

_WORDS = jmespath.compile(
    "error.metadata.raw || error.message || [0].error.message || message"
    " || detail[?msg].[loc, msg] || detail || error"
)
_NAMED = jmespath.compile("[error.param || param, error.code, error.details, errors][?@]")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|max(imum)?[ _](model|prompt|input|sequence|seq)[ _]len"
    r"|too many (input )?tokens|(prompt|input|messages?)\b.{0,40}(too (long|large)|longer than)"
    r"|(token count|(?<!invalid )input|prompt).{0,40}exceed|`inputs`.{0,40}must (be|have)"
    r"|reduce the length|range of input length|model token limit|max_tokens must be at least 1",
    re.IGNORECASE,
)
_RENAMED = {"max_tokens": "max_completion_tokens"}
_AT_THE_LIMIT = ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded")


def parse_body(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def own_words(text: str) -> str:
    """An error's message, without the copy of the request that some servers send with it."""
    body = parse_body(text)
    return " ".join(map(str, [_WORDS.search(body) or text.strip(), *(_NAMED.search(body) or ())]))


def is_overflow(words: str) -> bool:
    return bool(_OVERFLOW.search(words))


def without_refused(options: JsonObject, words: str) -> JsonObject:
    """The options after those that an error names have been renamed or dropped."""
    refused = [name for name in options if re.search(rf"\b{name.replace('_', '_?')}\b", words, re.IGNORECASE)]
    if "max_completion_tokens" in refused and "max_tokens" in words:  # advice that has been taken already
        refused.remove("max_completion_tokens")
    kept = {name: value for name, value in options.items() if name not in refused}
    return kept | {_RENAMED[name]: options[name] for name in refused if name in _RENAMED}


def with_limit(options: JsonObject, tokens: int) -> JsonObject:
    """The options with another token limit, under the name that the endpoint takes."""
    return options | {name: tokens for name in ("max_tokens", *_RENAMED.values()) if name in options}


def listed_model(body: Any, name: str) -> JsonObject:
    """A model's entry in a list of them. For a name that it lacks, the first tells the kind of server."""
    entries = [entry for entry in jmespath.search("data[*]", body) or () if isinstance(entry, dict)]
    return next((entry for entry in entries if entry.get("id") == name), entries[0] if entries else {})


def read_reply(body: Any) -> Reply:
    """A reply that stopped for any cause but the token limit is a failed call, and is tried again."""
    try:
        choice, usage = body["choices"][0], body.get("usage") or {}
        message, ending = choice["message"], str(choice.get("finish_reason") or "").lower()
        content = message.get("content") or ""
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        text = "".join(part["text"] for part in parts if _is_answer(part)).strip()
        thoughts = [part for part in parts if not _is_answer(part)]
        reasoning = _text_of(message.get("reasoning") or message.get("reasoning_content") or thoughts)
        counts = [int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")]
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise ChatFailure("the reply is not a chat completion") from None
    is_cut = ending in _AT_THE_LIMIT
    if choice.get("error") or not (is_cut or NORMAL_END.fullmatch(ending)):
        raise ChatFailure(f"the reply did not end normally: {choice.get('error') or ending}")
    if not (text or is_cut):
        raise ChatFailure(f"the reply is empty{': ' + str(why) if (why := message.get('refusal')) else ''}")
    return Reply(text, is_cut, counts[0], counts[1], reasoning, may_be_reasoning=is_cut)


def _is_answer(part: JsonObject) -> bool:
    return part.get("type") in ("text", "output_text") and not part.get("thought")


def _text_of(value: Any) -> str:
    if isinstance(value, dict):
        return _text_of(value.get("thinking") or value.get("text") or "")
    return "".join(map(_text_of, value)) if isinstance(value, list) else str(value)
