"""How providers differ: in the options that they refuse, their errors, and the ends of their replies."""

import json
import re
from typing import Any

import jmespath

from sopo.core.chat import NORMAL_END, ChatFailure, Reply
from sopo.core.files import JsonObject

# The words of errors for which it is useless to send the same request again at once.
NO_CREDIT = "insufficient_quota"  # OpenAI's
OVER_THE_RATE_LIMIT = "Request too large"  # OpenAI's, for more tokens than the account may send in a minute
CROWDED = "Context size has been exceeded"  # llama.cpp's, whose concurrent requests share one window

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")  # the option's two names

# Where providers put an error's message, and where they put the option or the code that it is about.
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
_AT_THE_LIMIT = ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded")


def parse_body(text: str) -> Any:
    """Return a body's JSON value, or None if it has none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def own_words(text: str) -> str:
    """Return an error's message, without the copy of the request that some servers send with it."""
    body = parse_body(text)
    message = _WORDS.search(body) or text.strip()
    named = _NAMED.search(body) or ()
    return " ".join(map(str, [message, *named]))


def is_overflow(words: str) -> bool:
    """Tell whether an error's message says that the prompt does not fit the model."""
    return bool(_OVERFLOW.search(words))


def without_refused(options: JsonObject, words: str) -> JsonObject:
    """Return the options without those that an error names. A refused `max_tokens` gets its newer name."""
    refused = [name for name in options if _mentions(words, name)]
    if "top_p" in refused:
        refused = ["top_p"]  # some models refuse it only beside a temperature, which matters more
    if "max_completion_tokens" in refused and "max_tokens" in words:
        refused.remove("max_completion_tokens")  # the error recommends it, in place of max_tokens
    kept = {name: value for name, value in options.items() if name not in refused}
    if "max_tokens" in refused:
        kept["max_completion_tokens"] = options["max_tokens"]
    return kept


def _mentions(words: str, option: str) -> bool:
    """Tell whether a message names an option, as `top_k` or as `topK`."""
    pattern = option.replace("_", "_?")
    return re.search(rf"\b{pattern}\b", words, re.IGNORECASE) is not None


def with_limit(options: JsonObject, tokens: int) -> JsonObject:
    """Return the options with another token limit, under the name that the endpoint takes."""
    return options | {name: tokens for name in TOKEN_LIMITS if name in options}


def listed_model(body: Any, name: str) -> JsonObject:
    """Return a model's entry in a list of models, or else the first, which still tells the kind of server."""
    entries = [entry for entry in jmespath.search("data[*]", body) or () if isinstance(entry, dict)]
    for entry in entries:
        if entry.get("id") == name:
            return entry
    return entries[0] if entries else {}


def read_reply(body: Any) -> Reply:
    """Read a chat completion. It is a failed call if it is empty, or if a filter or a fault ended it."""
    try:
        choice = body["choices"][0]
        text, reasoning = _answer_and_reasoning(choice["message"])
        usage = body.get("usage") or {}
        prompt_tokens = int(usage.get("prompt_tokens") or 0)
        tokens = int(usage.get("completion_tokens") or 0)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise ChatFailure("the reply is not a chat completion") from None
    ending = str(choice.get("finish_reason") or "").lower()
    is_cut = ending in _AT_THE_LIMIT
    if choice.get("error") or not (is_cut or NORMAL_END.fullmatch(ending)):
        raise ChatFailure(f"the reply did not end normally: {choice.get('error') or ending}")
    if not (text or is_cut):
        refusal = choice["message"].get("refusal")
        raise ChatFailure(f"the reply is empty: {refusal}" if refusal else "the reply is empty")
    return Reply(text, is_cut, prompt_tokens, tokens, reasoning, may_be_reasoning=is_cut)


def _answer_and_reasoning(message: JsonObject) -> tuple[str, str]:
    """Split a message, whose content is a text or a list of parts."""
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    answer = "".join(part["text"] for part in parts if _is_answer(part)).strip()
    thoughts = [part for part in parts if not _is_answer(part)]
    return answer, _text_of(message.get("reasoning") or message.get("reasoning_content") or thoughts)


def _is_answer(part: JsonObject) -> bool:
    return part.get("type") in ("text", "output_text") and not part.get("thought")


def _text_of(value: Any) -> str:
    if isinstance(value, dict):
        return _text_of(value.get("thinking") or value.get("text") or "")
    return "".join(map(_text_of, value)) if isinstance(value, list) else str(value)
