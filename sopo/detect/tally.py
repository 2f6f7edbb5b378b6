"""The hallucination rate of a batch, and the rows worth showing. Its memory does not grow with the batch."""

from collections import Counter, defaultdict

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.seeds import derive_seed
from sopo.core.store import Store
from sopo.core.table import Table, percent
from sopo.detect.batch import Item
from sopo.detect.rate import Rate

SHOWN = {"hallucinated": 500, "error": 100, "clean": 20}


class Tally:
    def __init__(self) -> None:
        self._rates: dict[str | None, Rate] = defaultdict(Rate)  # None is all rows
        self._contexts = Store()
        self._windowed = 0
        self._failures: Counter[str] = Counter()
        self._first: dict[str, dict[int, tuple[Item, Detection]]] = defaultdict(dict)

    def add(self, item: Item, detection: Detection) -> None:
        context = derive_seed(item.example.context) if isinstance(item.example, Example) else None
        for group in {None, item.group}:
            rows, flags = (self._contexts.get([group, context]) or {}).get("counts", (0, 0))
            self._rates[group].add(detection.status, rows, flags)
            counts = rows + (detection.status != "error"), flags + (detection.status == "hallucinated")
            self._contexts.remember({"key": [group, context], "counts": counts})
        if detection.failure:
            self._failures[detection.failure] += 1
        elif detection.windows > 1:
            self._windowed += 1
        kept = self._first[detection.status]
        kept[item.number] = item, detection
        if len(kept) > SHOWN[detection.status]:
            del kept[max(kept)]

    def first(self, status: str) -> list[tuple[Item, Detection]]:
        return [row for _, row in sorted(self._first[status].items())]

    def summary(self) -> Row:
        groups = sorted(name for name in self._rates if name is not None)
        return self._rates[None].summary() | {
            "windowed": self._windowed,
            "failures": dict(self._failures.most_common()),
            "groups": {name: self._rates[name].summary() for name in groups},
        }


def rate_table(summary: Row, by: str | None) -> Table:
    def cells(name: str, result: Row) -> list[str]:
        counts = (f"{result[key]:,}" for key in ("rows", "checked", "failed", "hallucinated"))
        interval = " to ".join(map(percent, result["interval"] or [None]))
        return [name, *counts, percent(result["rate"]), interval]

    rows = [cells(*group) for group in [*summary["groups"].items(), ("all rows", summary)]]
    header = [by or "", "rows", "checked", "failed", "hallucinated", "rate %", "95% interval"]
    note = "The rate is of checked rows, as this detector sees them. Its own errors are not in the interval."
    if summary["windowed"]:
        note += f" Contexts read in windows, which clear a span more easily: {summary['windowed']:,}."
    return Table("rate", "Hallucination rate", header, rows, note)
