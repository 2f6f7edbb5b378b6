"""A finished batch, to be read again in the input's order. Its verdicts wait on disk, not in memory."""

from collections.abc import Iterator
from dataclasses import replace

from sopo.core.detection import Detection, from_dict
from sopo.core.example import Example, Span
from sopo.core.store import Store
from sopo.data.labelled import source_of
from sopo.detect.logs import Item, Logs


class Checked:
    def __init__(self, logs: Logs) -> None:
        self.logs, self._found = logs, Store()

    def add(self, item: Item, detection: Detection) -> None:
        self._found.remember({"key": item.position, **detection.to_dict()})

    def __iter__(self) -> Iterator[tuple[Item, Detection]]:
        return ((item, from_dict(self._found.get(item.position) or {})) for item in self.logs)

    def labelled(self) -> Iterator[tuple[Item, Detection, Example]]:
        """The rows with a verdict, labelled by it. Logs may repeat an id, which a labelled file may not."""
        taken = Store()
        for item, found in self:
            if isinstance(item.example, Example) and found.status != "error":
                name, count = item.id, (taken.get(item.id) or {}).get("count", 1)
                while taken.get(name):
                    count += 1
                    name = f"{item.id}#{count}"
                taken.remember({"key": name, "count": 1})
                taken.remember({"key": item.id, "count": count})
                spans = tuple(Span(span.start, span.end) for span in found.spans)
                source = source_of(item.example.context)
                yield item, found, replace(item.example, id=name, spans=spans, source_id=source)
