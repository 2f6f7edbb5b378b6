"""What is worth showing to a detector."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.reasoning import answer_start
from sopo.data.fields import PLACEHOLDER, Limits, NoContext, is_nothing, read_context
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record

_OWN_NAMES = ("id", "context", "response", "question")
_JSON = (str, int, float, list, tuple, dict, type(None))
_OPTIONS = ("threshold", "samples", "window_characters")
_SAMPLING = ("temperature", "max_tokens", "seed")  # a log that names its model may have these as data


@dataclass(frozen=True)
class Turn:
    """One response to check. Only those of a chat have a `turn` and a `conversation`."""

    example: Example | InputError
    id: str | None = None
    turn: int | None = None
    choice: int | None = None
    conversation: str | None = None


def is_message_list(value: object) -> bool:
    """Tells a list of chat messages from a list of rows."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], Mapping) and "role" in value[0] and "response" not in value[0]


def read_turns(row: Mapping[str, Any] | Sequence[Any], place: str, limits: Limits) -> list[Turn]:
    """Returns the responses in a caller's row or list of messages. A faulty row gives one, with its error."""
    if not isinstance(row, Mapping):
        row = {"messages": list(row)}
    name = None if row.get("id") is None else str(row["id"])
    try:
        file = open_row(row, place, limits)
        (record,) = file
        with suppress(InputError):  # a caller's id may be of any type
            name = file.id_of(record)
        return [Turn(to_example(file, record), name)]
    except InputError as error:
        return [Turn(error, name)]


def to_example(file: UserFile, record: Record) -> Example:
    (context, response, question), place = file.texts(record), record.place
    fault = _response_fault(response)
    if fault and file.options.find_context:
        raise InputError(f"{place}: {fault}")
    if is_nothing(context):
        missing = NoContext(f"{place}: no context to check the response against")
        missing.response = "" if fault else response[answer_start(response) :]
        raise missing
    try:
        text = read_context(context, place, file.limits)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: `context` must hold only text and JSON values ({error})") from None
    if fault:
        raise InputError(f"{place}: {fault}")
    return Example(id="", context=text, response=response, question=question)


def _response_fault(response: str) -> str:
    """Why there is nothing in it to check, if that is so."""
    if not response.strip() or PLACEHOLDER.fullmatch(response):
        return f"the response is {response.strip() or 'empty':.40}"
    return "the response is only reasoning" if answer_start(response) == len(response) else ""


def open_row(row: Mapping[str, Any], place: str, limits: Limits) -> UserFile:
    """A caller's row, as a file of one. A further field that no file could hold is the caller's own."""
    named = {
        key: value
        for key, value in row.items()
        if key in _OWN_NAMES or (isinstance(key, str) and isinstance(value, _JSON))
    }
    return UserFile(named, FileOptions(given_by="nothing", limits=limits, name=place))


def refuse_options(row: Mapping[str, Any], place: str) -> None:
    options = _OPTIONS if "model" in row else _OPTIONS + _SAMPLING
    if given := next((name for name in options if name in row), None):
        raise InputError(f"{place}: `{given}` would be ignored; it is set for the whole detector or server")


def refusal(error: InputError) -> Detection:
    failure = "no_context" if isinstance(error, NoContext) else "input"
    return Detection(status="error", windows=0, failure=failure, error=str(error))
