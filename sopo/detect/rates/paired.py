"""Whether the rate of flagged rows differs between two results of `sopo detect`. It needs no labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from sopo.core.detection import Status
from sopo.core.errors import InputError
from sopo.core.files import Row, check_version, read_jsonl
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import Table
from sopo.detect.journal import journal_path
from sopo.detect.rates.by_context import Counts, change_by_context
from sopo.detect.rates.rate import Rate
from sopo.detect.rates.tally import RATE_HEADER, difference_cells, rate_cells

_BY_CONTEXT_P = 0.02  # the second test has to be stricter, so that both together keep to 5%


class Verdict(NamedTuple):
    id: str
    status: str
    source: str  # stands for its context
    detector: str = ""  # stands for the model and its settings


def read_verdicts(path: Path) -> list[Verdict]:
    if journal_path(path).exists():
        raise InputError(f"{path} is not finished; run its `sopo detect` again")
    verdicts, lines_by_total = [], Counter[int]()
    for place, row in read_jsonl(path):
        if not ({"id", "fingerprint"} <= row.keys() and row.get("status") in get_args(Status)):
            raise InputError(f"{place} is not from `sopo detect`; to score predictions, pass --data")
        check_version(row, place)
        if row["status"] != "error" and not row.get("source_id"):
            raise InputError(f"{place} has no `source_id`; run its `sopo detect` again, which asks no model")
        if isinstance(row.get("total"), int) and row["total"] > 0:  # older results do not say
            lines_by_total[row["total"]] += 1
        detector = str(row["fingerprint"] or "").partition("-")[0]
        verdicts.append(Verdict(str(row["id"]), row["status"], str(row.get("source_id")), detector))
    for total, lines in lines_by_total.items():
        if lines % total:  # several whole results may have been joined
            raise InputError(f"{path} has {lines:,} of its {total:,} rows; run its `sopo detect` again")
    if all(verdict.status == "error" for verdict in verdicts):
        raise InputError(f"{path} has no checked row")
    return verdicts


def compare_rates(old: Sequence[Verdict], new: Sequence[Verdict]) -> Row:
    """Both have checked rows. Contexts are the units, and the two files' are paired where they can be."""
    (before, old_counts), (after, new_counts) = _count(old, {}), _count(new, _partners(old, new))
    difference = after.rise_from(before, _correlation(old_counts, new_counts))
    contexts, (low, high) = min(len(old_counts), len(new_counts)), difference["interval"]
    score, difference["p_by_context"] = change_by_context(old_counts, new_counts)
    shown_by_rows = not low <= 0 <= high and difference["p"] < 0.05
    shown_by_context = difference["p_by_context"] < _BY_CONTEXT_P and score * difference["value"] > 0
    change = "none"
    if shown_by_rows or shown_by_context:
        change = "rose" if difference["value"] > 0 else "fell"
    return {
        "old": before.summary(),
        "new": after.summary(),
        "difference": difference,
        "change": change if contexts >= FEWEST_UNITS else "unknown",
        "contexts": contexts,
        "paired_contexts": len(old_counts.keys() & new_counts.keys()),
        "same_detector": len({verdict.detector for verdict in (*old, *new)} - {""}) <= 1,
    }


def _partners(old: Sequence[Verdict], new: Sequence[Verdict]) -> dict[str, str]:
    """A context that only the new file has, as after a change of retriever, finds its partner by an id."""
    sources = {verdict.id: verdict.source for verdict in old if verdict.status != "error"}
    free = set(sources.values()) - {verdict.source for verdict in new}
    taken, partners = set(sources.values()) - free, dict[str, str]()
    for name, _, source, _ in new:
        if sources.get(name) in free and source not in taken:
            partners[source] = sources[name]
            free.remove(sources[name])
            taken.add(source)
    return partners


def _count(verdicts: Sequence[Verdict], partners: Mapping[str, str]) -> tuple[Rate, Counts]:
    rate, counts = Rate(), defaultdict[str, tuple[int, int]](lambda: (0, 0))
    for verdict in verdicts:
        source = partners.get(verdict.source, verdict.source)
        counts[source] = rate.add(verdict.status, *counts[source])
    return rate, {source: count for source, count in counts.items() if count[0]}


def _correlation(old: Counts, new: Counts) -> float:
    """Of the two rates' errors, less Newcombe's half a row, without which equal files would differ."""
    before, after = _surplus(old), _surplus(new)
    product = math.fsum(before[source] * after[source] for source in before.keys() & after.keys())
    scale = math.hypot(*before.values()) * math.hypot(*after.values())
    return (product - min(max(product, 0.0), 0.5)) / scale if scale else 0.0


def _surplus(counts: Counts) -> dict[str, float]:
    """Each context's flags beyond those that the file's rate would give it."""
    all_rows, all_flags = map(sum, zip(*counts.values(), strict=True))
    return {source: flags - rows * all_flags / all_rows for source, (rows, flags) in counts.items()}


def change_table(names: Sequence[str], result: Row) -> Table:
    rows = [
        [names[0], *rate_cells(result["old"]), *difference_cells(None, "p")],
        [names[1], *rate_cells(result["new"]), *difference_cells(result["difference"], "p")],
    ]
    note = {
        "rose": "The rate rose by more than chance explains.",
        "fell": "The rate fell by more than chance explains.",
        "none": "No change is shown, though any within the interval is possible.",
        "unknown": f"Fewer than {FEWEST_UNITS} contexts are too few to tell.",
    }[result["change"]]
    note += f" Counting each context once, p is {result['difference']['p_by_context']:.4f}."
    note += f" Contexts that are paired: {result['paired_contexts']:,}."
    if not result["same_detector"]:
        note += " The files are from different detectors or settings, which may be the whole cause."
    header = ["", *RATE_HEADER, "difference", "its interval", "p"]
    return Table("change", "Flag rate", header, rows, note)
