"""Gathers the JSON that a review page's scripts read: rows, passages and outlines of conversations."""

from collections.abc import Sequence

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.span_kinds import KIND_IN_WORDS
from sopo.data.fields import UncheckedReply
from sopo.data.userfiles.columns import ALIASES
from sopo.detect.logs import Item
from sopo.detect.results.checked import Checked, turn_columns
from sopo.detect.results.labels import label_row
from sopo.detect.results.review.order import MOST_REASONING, MOST_ROWS, Candidate, key_of

_MOST_IDS = 20  # that a search finds, of the rows with one text
_MOST_TURNS = 50_000  # in the outlines of all conversations
_TURN_CHARACTERS = 160
_FAILURE_CHARACTERS = 2000


def page_data(checked: Checked, chosen: Sequence[Candidate]) -> JsonObject:
    positions = {candidate.position for candidate in chosen}
    passages: dict[str, int] = {}  # each is numbered once, however many rows or turns share it
    rows = {
        item.position: _checked_row(item, found, example, passages)
        for item, found, example in checked.labelled()
        if item.position in positions
    }
    row_by_key = {row["key"]: row for row in rows.values()}
    outlines: dict[str, list[JsonObject]] = {each.conversation: [] for each in chosen if each.conversation}
    failed: list[JsonObject] = []
    for item, found in checked:
        key = None
        if isinstance(item.example, Example) and found.status != "error":
            key = key_of(item.example)
            if key in row_by_key:
                _note_copy(row_by_key[key], item)
        elif len(failed) < MOST_ROWS:
            failed.append(_failed_row(item, found))
        if item.conversation in outlines:
            outlines[item.conversation].append(_outline_turn(item, found, key))
    return {
        "rows": [rows[candidate.position] for candidate in chosen],
        "failed": failed,
        "passages": list(passages),
        "conversations": _first_outlines(outlines),
        "isSample": len(checked.logs) < checked.logs.total,
        "kindInWords": KIND_IN_WORDS,
    }


def _row(item: Item, found: Detection, most_reasoning: int) -> JsonObject:
    """Returns the fields that checked and failed rows share."""
    return {
        "place": f"{item.file}, row {item.number:,}" if item.file else f"row {item.number:,}",
        "ids": [item.id],
        "groups": [{value: True} for value in item.groups],  # for each --by column, a set of values
        "found": found.to_dict() | {"reasoning": found.reasoning[:most_reasoning]},
    }


def _checked_row(item: Item, found: Detection, example: Example, passages: dict[str, int]) -> JsonObject:
    row = _row(item, found, MOST_REASONING)
    row["key"] = key_of(example)
    # The page fills in the context and the spans when it saves a label.
    row["label"] = label_row(example, "reviewer") | {"context": None, "spans": None}
    row["passages"] = [passages.setdefault(passage, len(passages)) for passage in example.passages]
    return row


def _note_copy(row: JsonObject, item: Item) -> None:
    """Lets the filters find a repeated text by the id and the groups of each of its rows."""
    if item.id not in row["ids"] and len(row["ids"]) < _MOST_IDS:
        row["ids"].append(item.id)
    for values, value in zip(row["groups"], item.groups, strict=True):
        values[value] = True


def _failed_row(item: Item, found: Detection) -> JsonObject:
    """Returns a row that can be read and searched, but not labelled."""
    question, response = _texts(item)
    row = _row(item, found, _FAILURE_CHARACTERS)
    row["passages"] = []
    row["label"] = turn_columns(item) | {
        "id": item.id,
        "question": _shorten(question, _FAILURE_CHARACTERS),
        "response": _shorten(response, _FAILURE_CHARACTERS),
    }
    return row


def _outline_turn(item: Item, found: Detection, key: str | None) -> JsonObject:
    question, response = _texts(item)
    return {
        "id": item.id,
        "turn": item.turn,
        "choice": item.choice,
        "key": key,
        "status": found.status,
        "question": _shorten(question, _TURN_CHARACTERS),
        "response": _shorten(response, _TURN_CHARACTERS),
    }


def _first_outlines(outlines: dict[str, list[JsonObject]]) -> list[JsonObject]:
    """Returns as many outlines as there is room for, in the order of the page's rows."""
    kept, room = [], _MOST_TURNS
    for name, turns in outlines.items():
        if len(turns) <= room:
            room -= len(turns)
            kept.append({"id": name, "turns": sorted(turns, key=lambda each: each["turn"] or 0)})
    return kept


def _texts(item: Item) -> tuple[str, str]:
    """Returns the row's question and response, as far as they could be read."""
    if isinstance(item.example, Example):
        return item.example.question or "", item.example.response
    if isinstance(item.example, UncheckedReply):
        return "", item.example.response
    cells = (item.row.get(name) for name in ALIASES["response"])
    return "", next((cell for cell in cells if isinstance(cell, str)), "")


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
