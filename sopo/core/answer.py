"""The student's answer format: reasoning, then `{"hallucination list": ["quote", ...]}`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sopo.core.locate import locate
from sopo.core.reasoning import CLOSES, OPENS

KEY = "hallucination list"
LIST_OPENING = re.compile(rf'(?:```\w*\s*)?\{{\s*"{KEY}"')

# Possessive quantifiers keep the scan linear. A whole list is one match, so a think tag
# that the student quotes from the response is not taken for a tag.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_LIST = rf"\[\s*+(?:{_STRING}\s*+(?:,\s*+{_STRING}\s*+)*+(?:,\s*+)?+)?+\]"
_LANDMARK = re.compile(
    rf'(?P<open>{OPENS.pattern})|(?P<close>{CLOSES.pattern})|"{KEY}"\s*+:\s*+(?:(?P<list>{_LIST})\s*+[,}}])?',
    re.DOTALL,
)
_PLANTED = re.compile(rf"""{KEY}["']\s*+:\s*+({_LIST})""", re.DOTALL)
_ESCAPE = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_LONGEST_NOTHING = 80  # characters
_MARKS = r"[-\s.()\[\]<>{}\"'\u2013\u2014\u2026]*"
_NOTHING = re.compile(
    rf"{_MARKS}(none|n/?a|null|nil|nothing|empty|not applicable|no"
    rf"|(no|none|nothing|there (is|are) no)\b[\w ]*"
    rf"\b(hallucinat\w+|unsupported|found|detected)[\w ]*)?{_MARKS}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Answer:
    """The quotes of an answer. If the text holds no usable answer, `quotes` is None and `error` says why."""

    quotes: tuple[str, ...] | None
    error: str | None = None


def parse_answer(text: str, *, shown: str = "") -> Answer:
    """Reads the quotes from a model's answer, which are those of the last list after its reasoning.

    If that list is broken, the answer is unusable: an earlier draft never stands in for it.

    `shown` is the text that the model was given. A list that also stands there may be only a quotation,
    for instance of a response that tries to pass as clean, so it is never taken as the answer.
    """
    shown_lists = {_quotes(listed) for listed in _PLANTED.findall(shown.replace('\\"', '"'))}
    own = None  # the last list that the model wrote itself
    echo = None  # a list after that one which also stands in `shown`
    is_thinking = False
    for match in _LANDMARK.finditer(text):
        if match["open"] or match["close"]:
            is_thinking = bool(match["open"])
            own = echo = None
        elif shown_lists and match["list"] and _quotes(match["list"]) in shown_lists:
            echo = match
        else:
            own = match
            echo = None
    if is_thinking:
        return Answer(None, "the think block is never closed")
    quotes = _quotes(own["list"]) if own and own["list"] else None
    if echo:
        # An echo that ends the reply may be the model's real last word. So the list before an echo
        # counts only if it flags something and the reply goes on after the echo.
        ends_reply = not text[echo.end() :].strip(" \n`")
        if ends_reply or not quotes:
            return Answer(None, "the list also stands in the text that was checked, so it may be a quotation")
    if own is None:
        return Answer(None, f'no "{KEY}" in the answer' if text.strip() else "the answer is empty")
    if quotes is None:
        return Answer(None, f'"{KEY}" is cut off or is not a list of strings')
    return Answer(quotes)


def _quotes(listed: str) -> tuple[str, ...]:
    """Decodes the strings of a JSON list. It drops a backslash before a character that needs no escape."""
    strings = re.findall(_STRING, listed, re.DOTALL)
    return tuple(json.loads(_ESCAPE.sub(r"\1", string), strict=False) for string in strings)


def without_placeholders(quotes: Iterable[str], response: str) -> list[str]:
    """Leaves out what a model writes for an empty list, such as "None", unless the response says it."""
    return [quote for quote in quotes if not _is_placeholder(quote.strip(), response)]


def _is_placeholder(quote: str, response: str) -> bool:
    if len(quote) > _LONGEST_NOTHING or not _NOTHING.fullmatch(quote):
        return False
    if not quote:
        return True
    if len(quote.split()) > 1:
        return not locate(response, [quote]).spans
    pattern = rf"\b{quote}\b" if quote.isalpha() else re.escape(quote)
    return not re.search(pattern, response)


def format_answer(quotes: Iterable[str]) -> str:
    """Writes quotes as the JSON object that `parse_answer` reads."""
    return json.dumps({KEY: list(quotes)}, ensure_ascii=False)
