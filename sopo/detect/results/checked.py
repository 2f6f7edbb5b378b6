"""A finished batch, to be read again in the input's order. Its verdicts wait on disk, not in memory."""

from collections.abc import Iterator
from dataclasses import replace

from sopo.core.detection import Detection, from_dict
from sopo.core.example import Example, Span
from sopo.core.files import JsonObject
from sopo.core.store import Store
from sopo.data.labelled import source_of
from sopo.detect.logs import Item, Logs


class Checked:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self._found = Store()
        self._conversations = Store()  # whether each is known to have more than one reply

    def add(self, item: Item, detection: Detection) -> None:
        self._found.remember({"key": item.position, **detection.to_dict()})
        if item.conversation:
            is_long = (item.turn or 1) > 1 or self._conversations.get(item.conversation) is not None
            self._conversations.remember({"key": item.conversation, "is_long": is_long})

    def __iter__(self) -> Iterator[tuple[Item, Detection]]:
        return ((item, from_dict(self._found.get(item.position) or {})) for item in self.logs)

    def labelled(self) -> Iterator[tuple[Item, Detection, Example]]:
        """Yields each row that has a verdict, and that row as an example with the detector's spans."""
        taken_ids = Store()
        for item, found in self:
            if isinstance(item.example, Example) and found.status != "error":
                example = replace(
                    item.example,
                    id=_take_id(item.id, taken_ids),
                    spans=tuple(Span(span.start, span.end) for span in found.spans),
                    source_id=self._source_of(item, item.example),
                    columns={**item.example.columns, **turn_columns(item)},
                )
                yield item, found, example

    def _source_of(self, item: Item, example: Example) -> str:
        """Names the rows that training must keep together: a conversation's turns, or a context's rows.

        A later turn's context repeats the earlier ones, so validating on it would reward memory.
        """
        conversation = self._conversations.get(item.conversation) if item.conversation else None
        if conversation and conversation["is_long"]:
            return source_of(f"conversation {item.conversation!a}")
        return example.source_id or source_of(example.context)


def turn_columns(item: Item) -> JsonObject:
    """Returns the columns that place a row in its conversation. A row outside any has none."""
    columns = {"conversation_id": item.conversation, "turn": item.turn, "choice": item.choice}
    return {name: value for name, value in columns.items() if value is not None}


def _take_id(wanted: str, taken: Store) -> str:
    """Returns the id, with a number such as `#2` if it is taken. A labelled file may not repeat an id."""
    name = wanted
    last_number = (taken.get(wanted) or {}).get("last_number", 1)
    while taken.get(name):
        last_number += 1
        name = f"{wanted}#{last_number}"
    taken.remember({"key": name, "last_number": 1})
    taken.remember({"key": wanted, "last_number": last_number})
    return name
