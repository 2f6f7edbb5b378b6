"""A batch's flagged responses as one HTML file."""

from pathlib import Path

from sopo.core.detection import Detection, pieces
from sopo.core.example import Example
from sopo.core.files import Row, write_text
from sopo.core.pages import render_page
from sopo.detect.batch import Item
from sopo.detect.tally import Tally, rate_table

_MOST_CHARACTERS = 10_000  # of a context or its reasoning


def write_report(tally: Tally, out: Path, name: str, model: str, by: str | None) -> None:
    summary = tally.summary()
    totals = {
        "hallucinated": ("Hallucinated", summary["hallucinated"]),
        "error": ("Not checked", summary["failed"]),
        "clean": ("Clean", summary["checked"] - summary["hallucinated"]),
    }
    sections = [
        {"title": title, "total": total, "rows": [_card(*row) for row in tally.first(status)]}
        for status, (title, total) in totals.items()
        if total
    ]
    values = {"name": name, "model": model, "table": rate_table(summary, by), "sections": sections}
    write_text(out, render_page(Path(__file__).with_suffix(".html"), **values))


def _card(item: Item, detection: Detection) -> Row:
    example = item.example if isinstance(item.example, Example) else Example(id="", context="", response="")
    return {
        "item": item,
        "found": detection,
        "question": example.question,
        "pieces": pieces(example.response, detection) if example.response else [],
        "context": _shorten(example.context),
        "reasoning": _shorten(detection.reasoning),
    }


def _shorten(text: str) -> str:
    more = len(text) - _MOST_CHARACTERS
    return text if more <= 0 else f"{text[:_MOST_CHARACTERS]}\n[{more:,} more characters are not shown]"
