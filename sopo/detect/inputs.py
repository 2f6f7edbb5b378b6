"""What is worth showing to a detector."""

import re
from collections.abc import Mapping
from typing import Any

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.data.fields import PLACEHOLDER, Limits, NoContext, read_context
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record

# What programs and spreadsheets print for nothing: `[]`, `['']`, `None`, `#N/A`.
_NOTHING = re.compile(rf"(?:{PLACEHOLDER.pattern}|[\W_]|null|none|n/?a)*+", re.IGNORECASE)
_OWN_NAMES = ("id", "context", "response", "question")
_OPTIONS = ("threshold", "samples", "window_characters")
_SAMPLING = ("temperature", "max_tokens", "seed")  # a log that names its model may have these as data


def to_example(file: UserFile, record: Record) -> Example:
    (context, response, question), place = file.texts(record), record.place
    if file.find_context and _is_nothing(context, is_named=False):
        _require_response(response, place)
        context = file.find_context(response, question)
    try:
        text = read_context(context, place, file.limits)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: `context` must hold only text and JSON values ({error})") from None
    if _is_nothing(context, is_named=False):
        raise NoContext(f"{place}: no context to check the response against")
    _require_response(response, place)
    is_asked = question and not PLACEHOLDER.fullmatch(question)
    return Example(id="", context=text, response=response, question=question if is_asked else None)


def _require_response(response: str, place: str) -> None:
    if not response.strip() or PLACEHOLDER.fullmatch(response):
        raise InputError(f"{place}: the response is {response.strip() or 'empty':.40}")


def open_row(row: Mapping[str, Any], place: str, limits: Limits) -> UserFile:
    """A caller's row, as a file of one. Beside `context` and `response`, no other name takes their place."""
    row = {key: value for key, value in row.items() if isinstance(key, str)}
    mapping = {name: name for name in _OWN_NAMES if name in row and {"context", "response"} <= row.keys()}
    if mapping:
        row = {key: value for key, value in row.items() if key in mapping or isinstance(value, str)}
    return UserFile(row, FileOptions(mapping, given_by="nothing", limits=limits, name=place))


def refuse_options(row: Mapping[str, Any], place: str) -> None:
    options = _OPTIONS if "model" in row else _OPTIONS + _SAMPLING
    if given := next((name for name in options if name in row), None):
        raise InputError(f"{place}: `{given}` would be ignored; it is set for the whole detector or server")


def refusal(error: InputError) -> Detection:
    failure = "no_context" if isinstance(error, NoContext) else "input"
    return Detection(status="error", windows=0, failure=failure, error=str(error))


def _is_nothing(value: Any, is_named: bool) -> bool:
    """A record's keys say nothing by themselves, and a number says something only under a key."""
    if isinstance(value, dict):
        return all(_is_nothing(item, True) for item in value.values())
    if isinstance(value, list | tuple):
        return all(_is_nothing(item, is_named) for item in value)
    return not (is_named or isinstance(value, str)) or bool(_NOTHING.fullmatch(str(value)))
