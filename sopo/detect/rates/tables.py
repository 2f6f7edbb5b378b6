"""Rates as tables, for the terminal and the review page."""

from collections.abc import Sequence

from sopo.core.table import Table, percent
from sopo.detect.rates.conversations import ConversationRate
from sopo.detect.rates.paired import SIGNIFICANT, Change, RateChange
from sopo.detect.rates.rate import Difference, Interval, RateSummary
from sopo.detect.rates.summary import ColumnRates, Summary
from sopo.detect.rates.threshold import Threshold

_RATE_HEADER = ["rows", "checked", "failed", "hallucinated", "rate %", "95% interval"]
_NO_DIFFERENCE = ["-", "-", "-"]
_FINDINGS: dict[Change, str] = {
    "rose": "The rate rose by more than chance explains.",
    "fell": "The rate fell by more than chance explains.",
    "none": "No change is shown, though any within the interval is possible.",
    "unknown": "The difference rests on too few contexts to tell it from chance.",
}


def rate_tables(summary: Summary) -> list[Table]:
    """Returns a table for each `--by` column, then one of all the rows, and one of any conversations."""
    tables = [_column_table(column, rates) for column, rates in summary.by.items()]

    is_crossed = len(summary.by) > 1
    groups = summary.groups if is_crossed else {}
    rows = [[name, *_rate_cells(rate)] for name, rate in groups.items()]
    rows.append(["all rows", *_rate_cells(summary)])
    notes = ["The rate is of checked rows, as this detector sees them. Its errors are not in the interval."]
    notes += _ungrounded_notes(summary)
    if summary.windowed:
        notes.append(f"Contexts read in windows: {summary.windowed:,}.")
    corner = " / ".join(summary.by) if is_crossed else ""
    tables.append(Table("rate", "Flag rate", [corner, *_RATE_HEADER], rows, " ".join(notes)))

    if summary.conversations:
        tables.append(_conversation_table({"all rows": summary.conversations}))
    return tables


def change_tables(names: Sequence[str], result: RateChange, detector_changes: Sequence[str]) -> list[Table]:
    """Returns the comparison of two results, which are named old first."""
    old_name, new_name = names
    rows = [
        [old_name, *_rate_cells(result.old), *_NO_DIFFERENCE],
        [new_name, *_rate_cells(result.new), *_difference_cells(result.difference, result.difference.p)],
    ]
    sides = {old_name: result.old.conversations, new_name: result.new.conversations}
    conversations = {name: rate for name, rate in sides.items() if rate}

    units = "Conversations or contexts" if conversations else "Contexts"
    notes = [_FINDINGS[result.change], f"{units} that are paired: {result.paired_contexts:,}."]
    notes += _ungrounded_notes(result.old, result.new)
    if detector_changes:
        changes = "; ".join(detector_changes)
        notes.append(f"The files are from different detectors or settings, which may be why: {changes}.")
    header = ["", *_RATE_HEADER, "difference", "its interval", "p"]
    tables = [Table("change", "Flag rate", header, rows, " ".join(notes))]
    if conversations:
        tables.append(_conversation_table(conversations))
    return tables


def threshold_table(threshold: Threshold, saved_as: str) -> Table:
    header = ["threshold", "good rows", "as independent rows", "flagged at it", "false alarms %"]
    counts = [f"{count:,}" for count in (threshold.rows, threshold.independent_rows, threshold.flagged)]
    row = [f"{threshold.value:g}", *counts, percent(threshold.flagged / threshold.rows)]
    notes = [
        f"With 95% confidence, at most {100 * threshold.wanted:g}% of new good rows like these are flagged.",
        "These rows cannot show how many errors it finds; `sopo eval` measures that.",
    ]
    if threshold.left_out:
        notes.append(f"Rows that were left out, being labelled as hallucinated: {threshold.left_out:,}.")
    notes.append(f"To use it, pass --model {saved_as}")
    return Table("threshold", "New threshold", header, [row], "\n".join(notes))


def _column_table(column: str, rates: ColumnRates) -> Table:
    rows, differing = [], []
    for name, group in rates.values.items():
        difference = group.difference
        cells = _difference_cells(difference, difference.p_holm) if difference else _NO_DIFFERENCE
        rows.append([name, *_rate_cells(group), *cells])
        if difference and difference.p_holm < SIGNIFICANT:
            differing.append(name)
    named = ", ".join(differing) or "none"
    note = (
        f"Differences are from {rates.base}, which has the most checked rows. "
        f"Beyond chance, at p < {SIGNIFICANT}: {named:.300}."
    )
    header = [column, *_RATE_HEADER, "difference", "its interval", "corrected p"]
    return Table("by", f"By {column}", header, rows, note)


def _conversation_table(rates: dict[str, ConversationRate]) -> Table:
    rows = []
    for name, rate in rates.items():
        counts = [f"{count:,}" for count in (rate.count, rate.checked, rate.flagged)]
        rows.append([name, *counts, percent(rate.rate), _interval_cell(rate.interval)])
    header = ["", "conversations", "checked", "with a flagged turn", "share %", "95% interval"]
    note = "Elsewhere each turn is a row. Intervals and tests take the turns of a conversation together."
    return Table("conversations", "Conversations", header, rows, note)


def _rate_cells(rate: RateSummary) -> list[str]:
    counts = [f"{count:,}" for count in (rate.rows, rate.checked, rate.failed, rate.hallucinated)]
    return [*counts, percent(rate.rate), _interval_cell(rate.interval)]


def _difference_cells(difference: Difference, p: float) -> list[str]:
    return [percent(difference.value, "+"), _interval_cell(difference.interval, "+"), f"{p:.4f}"]


def _interval_cell(interval: Interval | None, sign: str = "") -> str:
    if interval is None:
        return "-"
    low, high = interval
    return f"{percent(low, sign)} to {percent(high, sign)}"


def _ungrounded_notes(*rates: RateSummary) -> list[str]:
    if not any(rate.ungrounded for rate in rates):
        return []
    counts = " and ".join(f"{rate.ungrounded:,}" for rate in rates)
    return [f"Failed rows that make claims with no context, and so count as flagged: {counts}."]
