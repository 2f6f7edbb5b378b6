"""The hallucination rate of a batch, and the rows worth showing. Its size does not grow with the batch."""

from collections import Counter, defaultdict

from sopo.core.detection import Detection
from sopo.core.files import Row
from sopo.core.proportions import wilson
from sopo.core.table import Table, percent
from sopo.detect.batch import Item

SHOWN = {"hallucinated": 500, "error": 100, "clean": 20}


class Tally:
    def __init__(self) -> None:
        self._groups: dict[str | None, Counter[str]] = defaultdict(Counter)
        self._windowed = 0
        self._failures: Counter[str] = Counter()
        self._first: dict[str, dict[int, tuple[Item, Detection]]] = defaultdict(dict)

    def add(self, item: Item, detection: Detection) -> None:
        self._groups[item.group][detection.status] += 1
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
        groups = sorted((name, counts) for name, counts in self._groups.items() if name is not None)
        return _rate(sum(self._groups.values(), Counter())) | {
            "windowed": self._windowed,
            "failures": dict(self._failures.most_common()),
            "groups": {name: _rate(counts) for name, counts in groups},
        }


def _rate(counts: Counter[str]) -> Row:
    flagged, checked = counts["hallucinated"], counts["hallucinated"] + counts["clean"]
    return {
        "rows": counts.total(),
        "checked": checked,
        "failed": counts["error"],
        "hallucinated": flagged,
        "rate": flagged / checked if checked else None,
        "interval": wilson(flagged, checked) if checked else None,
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
