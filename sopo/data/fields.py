"""Reads and checks the fields of a row. Each function takes the row's place, for its error message."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Passages, Span
from sopo.core.files import JsonObject


@dataclass(frozen=True)
class Limits:
    characters: int = 1_000_000  # a field
    passages: int = 1_000
    depth: int = 100


DEFAULT_LIMITS = Limits()
BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}  # as printed
# What spreadsheets and programs print where a value went missing.
PLACEHOLDER = re.compile(
    r"\s*(?:#(?:N/A|(?:REF|VALUE|DIV/0|NULL|NUM|SPILL|CALC|ERROR)!|NAME\?)|nan|NaN|<NA>|undefined"
    r"|(?:\[object Object\],?\s*)++)\s*"
)
# What they print for nothing: `[]`, `['']`, `None`, `#N/A`.
_NOTHING = re.compile(rf"(?:{PLACEHOLDER.pattern}|[\W_]|null|none|n/?a)*+", re.IGNORECASE)
_NO_PASSAGE: tuple[object, ...] = (None, {}, [])
_SPLITS = {name: name for name in ("train", "validation", "test")} | {"training": "train", "testing": "test"}
_SPLITS |= dict.fromkeys(("dev", "val", "valid"), "validation")


class UncheckedReply(InputError):
    """A response cannot be checked for lack of its passages."""

    response = ""  # the row's, if it has one


class NoContext(UncheckedReply):
    """Nothing was retrieved, so nothing can support the response."""


def required(row: JsonObject, key: str, place: str) -> Any:
    if row.get(key) is None:
        raise InputError(f"{place}: `{key}` is missing or null; the row has {', '.join(row) or 'no fields'}")
    return row[key]


def _whole(value: Any) -> Any:
    """Turns 7.0, as data frames write it, back into 7."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def read_id(row: JsonObject, key: str, place: str) -> str:
    return as_id(required(row, key, place), key, place)


def as_id(value: Any, key: str, place: str) -> str:
    value = _whole(value)
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise InputError(f"{place}: `{key}` must be a string or a whole number")
    return str(value)


def read_string(value: Any, key: str, place: str, limits: Limits = DEFAULT_LIMITS) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: `{key}` must be a string, not {type(value).__name__}")
    if len(value) > limits.characters:
        raise InputError(
            f"{place}: `{key}` has {len(value):,} characters; the limit is {limits.characters:,}"
        )
    try:
        value.encode()
    except UnicodeEncodeError as error:
        is_byte = "\udc80" <= value[error.start] <= "\udcff"  # as `surrogateescape` keeps it
        fault = "a byte that is not UTF-8 (is the encoding another?)" if is_byte else "half a surrogate pair"
        raise InputError(f"{place}: `{key}` has {fault} at offset {error.start}") from None
    return value


def read_split(value: Any, key: str, place: str) -> str:
    """Returns `train`, `validation` or `test` for any of their usual names, and nothing for none."""
    name = read_string("" if value is None else value, key, place).strip().casefold()
    if name and name not in _SPLITS:
        raise InputError(f"{place}: `{key}` must be one of train, validation, test, not {name!r:.80}")
    return _SPLITS.get(name, "")


def is_nothing(value: Any) -> bool:
    """Tells whether a context is empty. A record's keys do not count, and nor does a number without a key."""
    waiting = [(value, False)]
    while waiting:
        item, is_named = waiting.pop()
        if isinstance(item, dict):
            waiting += [(inner, True) for inner in item.values()]
        elif isinstance(item, list | tuple):
            waiting += [(inner, is_named) for inner in item]
        elif (is_named or isinstance(item, str)) and not _NOTHING.fullmatch(str(item)):
            return False
    return True


def read_context(value: Any, place: str, limits: Limits = DEFAULT_LIMITS) -> str:
    """Returns a context as text. A string is one passage, a list is several, and a record becomes JSON."""
    passages = value if isinstance(value, list | tuple) else [value]
    if len(passages) > limits.passages:
        raise InputError(
            f"{place}: `context` has {len(passages):,} passages; the limit is {limits.passages:,}"
        )
    if _is_too_deep(value, limits.depth):
        raise InputError(f"{place}: `context` is nested more than {limits.depth} deep")
    texts = [_passage_text(passage) for passage in passages if passage not in _NO_PASSAGE]
    context = read_string(Passages.of(texts), "context", place, limits)
    if not context.strip():
        raise NoContext(f"{place}: no context to check the response against")
    return context


def read_citable(passages: Sequence[Any], context: str) -> tuple[str, ...] | None:
    """Returns passages as `Example.citable` holds them. An empty one keeps its place."""
    texts = tuple("" if passage in _NO_PASSAGE else _passage_text(passage) for passage in passages)
    return None if Passages.of(texts) == context else texts


def _passage_text(passage: Any) -> str:
    return passage if isinstance(passage, str) else json.dumps(passage, ensure_ascii=False)


def _is_too_deep(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        if not level:
            break
        containers = [item.values() if isinstance(item, dict) else item for item in level if _nests(item)]
        level = [item for container in containers for item in container]
    return any(map(_nests, level))


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list)


def read_spans(value: Any, response: str, place: str) -> tuple[Span, ...]:
    """Reads a list of `[start, end]` or `{"start", "end", "text"}`, where `text` is optional."""
    if not isinstance(value, list):
        raise InputError(f"{place}: spans must be a list, not {type(value).__name__}")
    return tuple(sorted(_read_span(item, response, place) for item in value))


def _is_offset(value: Any) -> bool:
    return type(_whole(value)) is int or (isinstance(value, str) and value.isdecimal() and len(value) < 10)


def _read_span(item: Any, response: str, place: str) -> Span:
    offsets = [item.get("start"), item.get("end")] if isinstance(item, dict) else item
    if not (isinstance(offsets, list) and len(offsets) == 2 and all(map(_is_offset, offsets))):
        raise InputError(
            f'{place}: a span is [start, end] or {{"start", "end", "text"}} with whole numbers, '
            f"not {item!r:.80}"
        )
    start, end = map(int, offsets)
    text = item.get("text") if isinstance(item, dict) else None
    if text is not None and response[start:end] != text:
        found = response.find(text) if isinstance(text, str) else -1
        where = f"it stands at [{found}, {found + len(text)})" if found >= 0 else "it is not in the response"
        raise InputError(
            f"{place}: span [{start}, {end}) is {response[start:end]!r:.80}, not {text!r:.80}; {where}. "
            "Offsets count code points (not bytes or UTF-16 units), CRLF as two, and exclude the end"
        )
    if not 0 <= start < end <= len(response):
        raise InputError(
            f"{place}: span [{start}, {end}) is empty or outside the response's {len(response)} characters"
        )
    return Span(start, end)
