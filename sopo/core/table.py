"""A table of results, for the terminal, the report, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sopo.core.files import write_text

_NUMBERS = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?%?|-")


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def markdown(self) -> str:
        lines = [map(_escape, self.header), ["---", *["---:"] * (len(self.header) - 1)]]
        lines += [map(_escape, row) for row in self.rows]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"**{_escape(self.title)}**\n\n{body}" + (f"\n{_escape(self.note)}\n" if self.note else "")

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(disarm, row) for row in [self.header, *self.rows])
        return text.getvalue()


def export(tables: Sequence[Table], folder: Path) -> None:
    for table in tables:
        write_text(folder / f"{table.name}.md", table.markdown())
        write_text(folder / f"{table.name}.csv", table.csv())


def percent(fraction: float | None, sign: str = "") -> str:
    return "-" if fraction is None else f"{100 * fraction:{sign}.2f}"


def _escape(cell: str) -> str:
    return re.sub(r"([\\`*_|<>&]|\](?=[(\[]))", r"\\\1", " ".join(cell.splitlines()))


def disarm(cell: str) -> str:
    """A spreadsheet would run a name such as `=cmd()` as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBERS.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
