"""The flag rate of a batch and of its groups. Its memory does not grow with the batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import holm
from sopo.core.seeds import derive_seed
from sopo.core.store import Store
from sopo.core.table import Table, percent
from sopo.detect.logs import Item
from sopo.detect.rates.chance import DRAWS, Context, Sides, p_of_change
from sopo.detect.rates.rate import UNSEEN, Outcome, Rate, is_ungrounded

_FAILURES_KEPT = 100
_DRAWS_A_TEST = 200  # so that a p-value can be small enough for Holm's correction
RATE_HEADER = ["rows", "checked", "failed", "hallucinated", "rate %", "95% interval"]


class Tally:
    def __init__(self, by: Sequence[str] = ()) -> None:
        self._by, self._crossed = by, " / ".join(by)
        # By column, and then by value. The empty name is all rows.
        self._rates: dict[str, dict[str, Rate]] = defaultdict(lambda: defaultdict(Rate))
        self._contexts = Store()
        self._windowed = 0
        self._failures: Counter[str] = Counter()
        self._failed: dict[int, tuple[str, Detection]] = {}

    def add(self, item: Item, detection: Detection) -> None:
        context = derive_seed(item.example.context if isinstance(item.example, Example) else item.position)
        values = {"": "", self._crossed: item.group or "", **dict(zip(self._by, item.groups, strict=True))}
        outcome: Outcome = "ungrounded" if is_ungrounded(item.example) else detection.status
        for column, value in values.items():
            counts = (self._contexts.get([column, value, context]) or {}).get("counts", UNSEEN)
            counts = self._rates[column][value].add(outcome, Context(*counts))
            self._contexts.remember({"key": [column, value, context], "counts": counts})
        if detection.failure:
            self._failures[detection.failure] += 1
            self._failed[item.position] = item.id, detection
            if len(self._failed) > _FAILURES_KEPT:
                del self._failed[max(self._failed)]
        elif detection.windows > 1:
            self._windowed += 1

    @property
    def failed(self) -> list[tuple[str, Detection]]:
        """The first rows that failed, by id."""
        return [row for _, row in sorted(self._failed.items())]

    def summary(self) -> JsonObject:
        groups = sorted(self._rates[self._crossed].items()) if self._by else []
        return self._rates[""][""].summary() | {
            "windowed": self._windowed,
            "failures": dict(self._failures.most_common()),
            "groups": {name: rate.summary() for name, rate in groups},
            "by": self._differences(),
        }

    def _differences(self) -> JsonObject:
        """Each value against its column's most common one, corrected for the tests of all the columns."""
        columns: JsonObject = {}
        draws = max(DRAWS, _DRAWS_A_TEST * sum(len(self._rates[column]) for column in self._by))
        for column in self._by:
            rates = self._rates[column]
            values: JsonObject = {
                name: rates[name].summary() | {"difference": None} for name in sorted(rates)
            }
            base = max(values, key=lambda name: values[name]["checked"])
            for name, result in values.items():
                if name != base and rates[name].contexts and rates[base].contexts:
                    gap = rates[name].rise_from(rates[base])
                    sides = Sides(rates[base].contexts, rates[name].contexts)
                    result["difference"] = gap | {"p": p_of_change(sides, gap["value"], draws)}
            columns[column] = {"base": base, "values": values}
        tests = [
            d for each in columns.values() for row in each["values"].values() if (d := row["difference"])
        ]
        for test, corrected in zip(tests, holm([test["p"] for test in tests]), strict=True):
            test["p_holm"] = corrected
        return columns


def rate_cells(result: JsonObject) -> list[str]:
    counts = (f"{result[key]:,}" for key in ("rows", "checked", "failed", "hallucinated"))
    return [*counts, percent(result["rate"]), " to ".join(map(percent, result["interval"] or [None]))]


def difference_cells(gap: JsonObject | None, p: str) -> list[str]:
    if not gap:
        return ["-"] * 3
    interval = " to ".join(percent(end, "+") for end in gap["interval"])
    return [percent(gap["value"], "+"), interval, f"{gap[p]:.4f}"]


def ungrounded_note(*summaries: JsonObject) -> str:
    counts = " and ".join(f"{summary['ungrounded']:,}" for summary in summaries)
    note = f" Failed rows that make claims with no context, and so count as flagged: {counts}."
    return note if any(summary["ungrounded"] for summary in summaries) else ""


def rate_tables(summary: JsonObject) -> list[Table]:
    crossed = summary["groups"] if len(summary["by"]) > 1 else {}
    rows = [[name, *rate_cells(result)] for name, result in [*crossed.items(), ("all rows", summary)]]
    note = "The rate is of checked rows, as this detector sees them. Its own errors are not in the interval."
    note += ungrounded_note(summary)
    if summary["windowed"]:
        note += f" Contexts read in windows: {summary['windowed']:,}."
    header = [" / ".join(summary["by"]) if crossed else "", *RATE_HEADER]
    return [
        *(_column_table(column, result) for column, result in summary["by"].items()),
        Table("rate", "Flag rate", header, rows, note),
    ]


def _column_table(column: str, result: JsonObject) -> Table:
    values = result["values"].items()
    rows = [
        [name, *rate_cells(each), *difference_cells(each["difference"], "p_holm")] for name, each in values
    ]
    differing = [name for name, each in values if each["difference"] and each["difference"]["p_holm"] < 0.05]
    note = f"Differences are from {result['base']}, which has the most checked rows. "
    note += f"Beyond chance, at p < 0.05: {', '.join(differing) or 'none':.300}."
    header = [column, *RATE_HEADER, "difference", "its interval", "Holm p"]
    return Table("by", f"By {column}", header, rows, note)
