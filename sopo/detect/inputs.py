"""Turns a row into the examples that a detector is shown, or into the reason why it cannot be checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.reasoning import answer_start
from sopo.data.fields import (
    PLACEHOLDER,
    Limits,
    NoContext,
    UncheckedReply,
    is_nothing,
    read_citable,
    read_context,
)
from sopo.data.labelled import source_of
from sopo.data.userfiles.chats.history import Link
from sopo.data.userfiles.chats.row import LoggedRow, Reply
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions

_OWN_NAMES = ("id", "context", "response", "question")
_JSON = (str, int, float, list, tuple, dict, type(None))
_OPTIONS = ("threshold", "samples", "window_characters")
_SAMPLING = ("temperature", "max_tokens", "seed")  # a log that names its model may have these as data


@dataclass(frozen=True)
class Turn:
    """One response to check. Only those of a chat have a `turn`."""

    example: Example | InputError
    id: str | None = None
    turn: int | None = None
    choice: int | None = None
    conversation: str | None = None
    row_id: str | None = None  # `id` is the same, unless the row has several responses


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
        return list(turns_of(file.read(record), name, file.conversation_of(record)))
    except InputError as error:
        return [Turn(error, name, row_id=name)]


def turns_of(
    row: LoggedRow, name: str | None, conversation: str | None, link: Link | None = None
) -> Iterator[Turn]:
    """Yields the responses of the row whose id is `name`. A `link` says which of them other rows hold."""
    if link:
        conversation = link.conversation
    elif row.is_chat:
        conversation = conversation or name
    repeated, unseen = (link.repeated, link.unseen) if link else (0, 0)
    replies = [reply for reply in row.replies() if reply.turn > repeated]
    for reply in replies:
        turn = reply.turn + unseen if row.is_chat else None
        # A log may save a growing chat again and again under one id.
        shares_id = len(replies) > 1 or (repeated > 0 and conversation == name)
        own_id = _turn_id(name, turn, reply) if name is not None and shares_id else name
        example: Example | InputError
        try:
            example = _example(row, reply)
        except InputError as error:
            example = error
        yield Turn(example, own_id, turn, reply.choice, conversation, row_id=name)


def _turn_id(name: str, turn: int | None, reply: Reply) -> str:
    numbers = {"turn": turn, "part": reply.part, "choice": reply.choice}
    ending = "-".join(f"{word}-{number}" for word, number in numbers.items() if number)
    return f"{name}#{ending}" if ending else name


def _example(row: LoggedRow, reply: Reply) -> Example:
    place, limits = row.place, row.options.limits
    fault = "" if reply.response is None else _response_fault(reply.response)
    if fault and row.options.find_context:
        raise InputError(f"{place}: {fault}")
    try:
        texts = row.texts(reply)
        if is_nothing(texts.context):
            raise NoContext(f"{place}: no context to check the response against")
    except UncheckedReply as missing:
        if reply.response and not fault:
            missing.response = reply.response[answer_start(reply.response) :]
        raise
    try:
        context = read_context(texts.context, place, limits)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: `context` must hold only text and JSON values ({error})") from None
    if fault:
        raise InputError(f"{place}: {fault}")
    source = source_of(read_context(texts.source, place, limits)) if texts.source else ""
    return Example(
        id="",
        context=context,
        response=texts.response,
        question=texts.question,
        source_id=source,
        citable=read_citable(texts.citable, context),
    )


def _response_fault(response: str) -> str:
    """Says why a response has nothing to check, or returns nothing if it has."""
    if not response.strip() or PLACEHOLDER.fullmatch(response):
        return f"the response is {response.strip() or 'empty':.40}"
    return "the response is only reasoning" if answer_start(response) == len(response) else ""


def open_row(row: Mapping[str, Any], place: str, limits: Limits) -> UserFile:
    """Opens a caller's row as a file of one. Further fields that no file could hold are left out."""
    named = {
        key: value
        for key, value in row.items()
        if key in _OWN_NAMES or (isinstance(key, str) and isinstance(value, _JSON))
    }
    return UserFile(named, FileOptions(given_by="nothing", limits=limits, name=place))


def refuse_options(row: Mapping[str, Any], place: str) -> None:
    """Refuses a row that tries to set one of the detector's options."""
    options = _OPTIONS if "model" in row else _OPTIONS + _SAMPLING
    if given := next((name for name in options if name in row), None):
        raise InputError(f"{place}: `{given}` would be ignored; it is set for the whole detector or server")


def row_verdict(turns: Sequence[Turn], detections: Sequence[Detection]) -> Detection:
    """Returns the one result of a row: its first flagged turn, else its first failed one, else its last."""
    flagged = [found for found in detections if found.status == "hallucinated"]
    failed = [found for found in detections if found.status == "error"]
    return replace((flagged or failed or detections[-1:])[0], id=turns[0].row_id)


def refusal(error: InputError) -> Detection:
    """Returns the result of a row that could not be checked."""
    failure = "no_context" if isinstance(error, NoContext) else "input"
    return Detection(status="error", windows=0, failure=failure, error=str(error))
