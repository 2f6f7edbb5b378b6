"""Suggests the --map for a file whose columns have unknown names. Nothing is read by a suggestion."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.chats.messages import is_envelope, read_messages, said_by

_HINTS = {
    "context": re.compile(
        r"context|passage|doc|chunk|source|retriev|evidence|knowledge|snippet|hits|article"
    ),
    "response": re.compile(r"repl[yi]|answer|respon|output|complet|generat|result|bot|assistant|summary"),
}
_NOT_SEEN = re.compile(r"true|truth|gold|referen|expected|target|ideal")  # by the model that answered
_DEPTH = 5


class _Text(NamedTuple):
    path: str
    length: int
    is_listed: bool


def suggest_path(row: JsonObject, field: str, used: Container[str], by_name_only: bool) -> str:
    """Returns the path to the longest text whose name hints at the field, or else to the longest of all."""
    if field not in _HINTS:
        return ""
    texts: list[_Text] = []
    for name, cell in row.items():
        value = decode_cell(cell)
        is_whole = isinstance(value, str) or (
            isinstance(value, list) and all(isinstance(v, str) for v in value)
        )
        if name not in used:  # a column is named as it is, but a path quotes an unusual name
            texts += _texts(value, name if is_whole else _quoted(name), False, _DEPTH)
    texts = [text for text in texts if text.path not in used and not _NOT_SEEN.search(text.path.lower())]
    if field == "response":
        texts = [text for text in texts if not text.is_listed]
    hinted = [text for text in texts if _HINTS[field].search(text.path.lower())]
    if not (hinted or by_name_only):
        others = [hint for name, hint in _HINTS.items() if name != field]
        hinted = [text for text in texts if not any(hint.search(text.path.lower()) for hint in others)]
    return max(hinted, key=lambda text: text.length).path if hinted else ""


def transcript_in(row: JsonObject) -> str:
    """Returns the column that holds the messages of both the user and the assistant, or nothing."""
    return next((name for name, cell in row.items() if is_transcript(decode_cell(cell))), "")


def is_transcript(value: Any) -> bool:
    messages = list(read_messages(value, "assistant")) if is_envelope(value) else []
    return bool(said_by(messages, "user") and said_by(messages, "assistant"))


def _texts(value: Any, path: str, is_listed: bool, depth: int) -> Iterator[_Text]:
    """Yields each text of several words under `path`. Of a list, only the first item is looked at.

    A transcript is passed over, since it would make the assistant's answers their own evidence.
    """
    if isinstance(value, str):
        if len(value.split(maxsplit=1)) > 1 or not value.isascii():
            yield _Text(path, len(value), is_listed)
    elif depth and isinstance(value, dict):
        for name, inner in value.items():
            yield from _texts(inner, f"{path}.{_quoted(str(name))}", is_listed, depth - 1)
    elif depth and value and isinstance(value, list) and not is_transcript(value):
        yield from _texts(value[0], path if isinstance(value[0], str) else f"{path}[]", True, depth - 1)


def _quoted(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False)
