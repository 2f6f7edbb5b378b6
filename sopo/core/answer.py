"""The student's answer format: reasoning, then `{"hallucination list": ["quote", ...]}`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

KEY = "hallucination list"
LIST_OPENING = re.compile(rf'(?:```\w*\s*)?\{{\s*"{KEY}"')

# Possessive quantifiers keep the scan linear. A whole list is one match, so a think tag
# that the student quotes from the response is not taken for a tag.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_LANDMARK = re.compile(
    rf'(?P<tag></?think>)|"{KEY}"\s*+:\s*+'
    rf"(?:(?P<list>\[\s*+(?:{_STRING}\s*+(?:,\s*+{_STRING}\s*+)*+)?+\])\s*+[,}}])?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Answer:
    """`quotes` is None, and `error` says why, when the text holds no usable answer."""

    quotes: tuple[str, ...] | None
    error: str | None = None


def parse_answer(text: str) -> Answer:
    """Reads the last list after the last `</think>`. An earlier draft never stands in for a broken list."""
    last = None
    thinking = text.lstrip().startswith("<think>")
    for match in _LANDMARK.finditer(text):
        if match["tag"] == "</think>":
            last, thinking = None, False
        elif not match["tag"]:
            last = match
    if thinking:
        return Answer(None, "the think block is never closed")
    if last is None:
        return Answer(None, f'no "{KEY}" in the answer' if text.strip() else "the answer is empty")
    if not last["list"]:
        return Answer(None, f'"{KEY}" is cut off or is not a list of strings')
    try:
        return Answer(tuple(json.loads(last["list"], strict=False)))
    except json.JSONDecodeError as error:
        return Answer(None, f'"{KEY}" is not valid JSON: {error.msg}')


def format_answer(quotes: Iterable[str]) -> str:
    return json.dumps({KEY: list(quotes)}, ensure_ascii=False)
