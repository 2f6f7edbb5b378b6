"""Rewrites a passage so that a model of English reads it better.

A JSON record becomes lines of words. A time on the 24-hour clock, which the model cannot convert, is given on
both clocks.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_WORD_GAP = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])(?!Fi\b)")  # in snake_case and camelCase, not WiFi
_NAMES_HOURS = re.compile(r"day|hours|time|open", re.IGNORECASE)
_HOURS = re.compile(r"([01]?\d|2[0-4]):([0-5]?\d)-([01]?\d|2[0-4]):([0-5]?\d)")
# A word before it tells a time of day from a verse or a score.
_LATE_TIME = re.compile(
    r"\b(?:at|from|to|until|till|by|before|after|between|and) "
    r"(1[3-9]|2[0-3]):([0-5]\d)"
    r"(?![:.,-]?\w| [ap]\.?m\b)",
    re.IGNORECASE,
)


def in_words(passage: str) -> str:
    """Returns a passage as a reader is to read it."""
    return _LATE_TIME.sub(lambda time: f"{time[0]} ({_time(time[1], time[2])})", _as_lines(passage))


def _as_lines(passage: str) -> str:
    """Returns a passage that is a JSON object or list as `key: value` lines, and any other as it is."""
    if not passage.lstrip().startswith(("{", "[")):
        return passage
    try:
        record = json.loads(passage, parse_float=str, parse_int=str)  # numbers keep their spelling
        lines = "\n".join(_ended(line) for line in _lines(record))
        lines.encode()  # an escape may have stood for half a character, which no tokenizer takes
        return lines or passage
    except (ValueError, RecursionError):
        return passage


def _lines(value: Any, name: str = "") -> Iterator[str]:
    """Yields a line for each field of a record, and for each record in a list."""
    lead = f"{name}: " if name else ""
    if isinstance(value, dict) and (not name or _has_records(value)):
        for key, inner in value.items():
            yield from _lines(inner, f"{name} {_name(key)}".strip())
    elif isinstance(value, list) and _has_records(value):
        for item in value:
            yield lead + _phrase(item)
    else:
        yield lead + _phrase(value, name)


def _has_records(value: dict[str, Any] | list[Any]) -> bool:
    """Whether a list holds a record, or a record holds such a list."""
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return any(isinstance(inner, dict | list) and _has_records(inner) for inner in value.values())


def _phrase(value: Any, name: str = "") -> str:
    if isinstance(value, dict):
        return "; ".join(f"{_name(key)}: {_enclosed(inner, key)}" for key, inner in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(_enclosed(item, name) for item in value) or "none"
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if _NAMES_HOURS.search(name) and (hours := _HOURS.fullmatch(str(value))):
        opens, closes = _time(hours[1], hours[2]), _time(hours[3], hours[4])
        return f"{hours[1]}:{int(hours[2]):02}-{hours[3]}:{int(hours[4]):02}, {opens} to {closes}"
    return " ".join(str(value).split())


def _enclosed(value: Any, name: str) -> str:
    return f"({_phrase(value)})" if isinstance(value, dict) else _phrase(value, name)


def _name(key: str) -> str:
    return _WORD_GAP.sub(" ", key)


def _time(hour: str, minute: str) -> str:
    half = "PM" if 12 <= int(hour) < 24 else "AM"
    return f"{int(hour) % 12 or 12}:{int(minute):02} {half}".replace(":00", "")


def _ended(line: str) -> str:
    return line if line.endswith((".", "!", "?")) else f"{line}."
