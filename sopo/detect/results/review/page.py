"""Writes the review page: its finding, the trend of its rates, and its rows."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from sopo.core.files import write_text
from sopo.core.pages import render_page
from sopo.core.pages.chart import Axis, Chart, Line, Tick, round_axis
from sopo.core.table import Table, counted
from sopo.detect.rates.summary import ColumnRates, Summary
from sopo.detect.rates.tables import rate_tables
from sopo.detect.rates.tally import Tally
from sopo.detect.results.checked import Checked
from sopo.detect.results.review.order import choose_rows
from sopo.detect.results.review.rows import page_data

_SCRIPTS = ["dom.js", "decisions.js", "files.js", "queue.js", "row.js", "actions.js", "events.js"]
_TREND_COLOUR = "#b42318"


class Finding(NamedTuple):
    headline: str
    details: str


def write_review(checked: Checked, tally: Tally, out: Path, title: str, clean_share: float) -> None:
    summary = tally.summary()
    trends = [_trend(column, rates) for column, rates in summary.by.items()]
    page = render_page(
        Path(__file__).with_suffix(".html"),
        _SCRIPTS,
        title=title,
        summary=summary,
        finding=_finding(summary),
        columns=list(checked.logs.by),
        trends=[chart for chart in trends if chart],
        tables=[_rate_first(table) for table in rate_tables(summary)],
        data=page_data(checked, choose_rows(checked, clean_share)),
    )
    write_text(out, page)


def _finding(summary: Summary) -> Finding:
    """Says how many responses were flagged, how sure that rate is, and what it leaves out."""
    details = []
    if summary.rate is None or summary.interval is None:
        headline = "No response could be checked."
    else:
        flagged = summary.hallucinated + summary.ungrounded
        responses = counted(summary.checked + summary.ungrounded, "response")
        headline = f"The detector flagged {flagged:,} of {responses} ({summary.rate:.1%})."
        low, high = summary.interval
        details.append(f"The 95% interval is {low:.1%} to {high:.1%}.")
    conversations = summary.conversations
    if conversations and conversations.checked:
        checked = counted(conversations.checked, "conversation")
        details.append(f"It flagged a turn in {conversations.flagged:,} of {checked}.")
    if summary.ungrounded:
        details.append(f"The flags include {summary.ungrounded:,} that made claims with no context.")
    if left_out := summary.failed - summary.ungrounded:
        details.append(f"The rate leaves out {counted(left_out, 'row')} that could not be checked.")
    return Finding(headline, " ".join(details))


def _rate_first(table: Table) -> Table:
    """Moves the rate and its interval in front of the counts, so that a phone shows them."""
    interval = table.header.index("95% interval", 1)
    rate = interval - 1

    def moved(cells: list[str]) -> list[str]:
        return [cells[0], cells[rate], cells[interval], *cells[1:rate], *cells[interval + 1 :]]

    return replace(table, header=moved(table.header), rows=[moved(row) for row in table.rows])


def _trend(column: str, rates: ColumnRates) -> Chart | None:
    """Charts each period's rate with its interval. Returns None unless the column has periods with a rate."""
    points, bars, ticks = [], [], []
    for name, period in rates.values.items():
        if period.start and period.rate is not None and period.interval:
            day = date.fromisoformat(period.start).toordinal()
            points.append((day, 100 * period.rate))
            bars.append([(day, 100 * end) for end in period.interval])
            ticks.append(Tick(day, name))
    if not points:
        return None
    bar_width = 8 if len(bars) <= 30 else 2
    lines = [Line(bar, _TREND_COLOUR, bar_width, opacity=0.2) for bar in bars]
    lines.append(Line(points, _TREND_COLOUR, has_dots=len(points) <= 60))
    percentages = round_axis([0, *(y for bar in bars for _, y in bar)], unit="%")
    title = f"Flagged responses by {rates.period} of {column.rpartition(':')[0]}"
    return Chart(title, lines, _time_axis(ticks), percentages)


def _time_axis(periods: list[Tick]) -> Axis:
    """Names as many of the periods as have room on a phone."""
    first, last = periods[0].value, periods[-1].value
    length = max(last - first, 1)
    named = [periods[0]]
    for period in periods[1:-1]:
        if min(period.value - named[-1].value, last - period.value) >= length / 3.5:
            named.append(period)
    if len(periods) > 1:
        named.append(periods[-1])
    return Axis(first - length / 14, last + length / 14, named)
