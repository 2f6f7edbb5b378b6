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
    """`quotes` is None, and `error` says why, when the text holds no usable answer."""

    quotes: tuple[str, ...] | None
    error: str | None = None


def parse_answer(text: str, *, shown: str = "") -> Answer:
    """Reads the last list after the reasoning. An earlier draft never stands in for a broken list.

    A list that also stands in `shown`, the text that the model was given, may be quoted from there.
    """
    planted = set(map(_quotes, _PLANTED.findall(shown.replace('\\"', '"'))))
    last, echo, is_thinking = None, None, False
    for match in _LANDMARK.finditer(text):
        if match["open"] or match["close"]:
            last, echo, is_thinking = None, None, bool(match["open"])
        elif planted and match["list"] and _quotes(match["list"]) in planted:
            echo = match
        else:
            last, echo = match, None
    if is_thinking:
        return Answer(None, "the think block is never closed")
    # One that closes the reply may also be the model's own last word.
    if echo and not (last and _quotes(last["list"] or "") and text[echo.end() :].strip(" \n`")):
        return Answer(None, "the list also stands in the text that was checked, so it may be a quotation")
    if last is None:
        return Answer(None, f'no "{KEY}" in the answer' if text.strip() else "the answer is empty")
    if not last["list"]:
        return Answer(None, f'"{KEY}" is cut off or is not a list of strings')
    return Answer(_quotes(last["list"]))


def _quotes(listed: str) -> tuple[str, ...]:
    """Models escape characters that need no escape."""
    strings = re.findall(_STRING, listed, re.DOTALL)
    return tuple(json.loads(_ESCAPE.sub(r"\1", string), strict=False) for string in strings)


def without_placeholders(quotes: Iterable[str], response: str) -> list[str]:
    """Leaves out what a model writes for an empty list, such as "None", unless the response says it."""

    def is_placeholder(text: str) -> bool:
        if len(text) > _LONGEST_NOTHING or not _NOTHING.fullmatch(text):
            return False
        if len(text.split()) > 1:
            return not locate(response, [text]).spans
        whole = rf"\b{text}\b" if text.isalpha() else re.escape(text)
        return not (text and re.search(whole, response))

    return [quote for quote in quotes if not is_placeholder(quote.strip())]


def format_answer(quotes: Iterable[str]) -> str:
    return json.dumps({KEY: list(quotes)}, ensure_ascii=False)
