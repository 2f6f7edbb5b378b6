"""What is worth showing to a detector."""

import re
from typing import Any

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.data.fields import Limits, NoContext, read_context, read_string

# What programs and spreadsheets print for nothing: `[]`, `['']`, `None`, `#N/A`.
_NOTHING = re.compile(r"(?:[\W_]|null|none|nan|n/?a)*+", re.IGNORECASE)


def to_example(context: Any, response: Any, question: Any, place: str, limits: Limits) -> Example:
    response = read_string(response, "response", place, limits)
    question = read_string(
        "" if question is None or question != question else question, "question", place, limits
    )
    try:
        text = read_context(context, place, limits)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: `context` must hold only text and JSON values ({error})") from None
    if _is_nothing(context, is_named=False):
        raise NoContext(f"{place}: no context to check the response against")
    if not response.strip():
        raise InputError(f"{place}: the response is empty")
    return Example(id="", context=text, response=response, question=question or None)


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
