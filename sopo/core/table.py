"""A table of results, for the terminal, the report, Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sopo.core.files import write_text

_NUMBERS = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?%?|-")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # a row's end would take these as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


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

    def latex(self) -> str:
        """Returns a `table` environment, which needs the booktabs package."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.rows])
        caption = _latex(f"{self.title}. {self.note}".strip())
        alignment = "l" + "r" * (len(self.header) - 1)
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        return "\n".join(lines) + "\n"


def export(tables: Sequence[Table], folder: Path) -> None:
    """Writes each table into the folder as Markdown, CSV and LaTeX."""
    for table in tables:
        write_text(folder / f"{table.name}.md", table.markdown())
        write_text(folder / f"{table.name}.csv", table.csv())
        write_text(folder / f"{table.name}.tex", table.latex())


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 source" or "1,200 sources"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(fraction: float | None, sign: str = "") -> str:
    """Formats a fraction as a percentage with two decimals and no % sign. `sign` is "+" for a difference."""
    return "-" if fraction is None else f"{100 * fraction:{sign}.2f}"


def _escape(cell: str) -> str:
    return re.sub(r"([\\`*_|<>&]|\](?=[(\[]))", r"\\\1", " ".join(cell.splitlines()))


def _latex(cell: str) -> str:
    return " ".join(cell.split()).translate(_LATEX)


def disarm(cell: str) -> str:
    """Puts a `'` before a cell such as `=cmd()`, which a spreadsheet would run as a formula."""
    return f"'{cell}" if _is_formula(cell) else cell


def rearm(cell: str) -> str:
    """Undoes `disarm`."""
    return cell.removeprefix("'") if _is_formula(cell) else cell


def _is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run the cell.

    Leading `'` marks are skipped, so that `rearm` can tell the one that `disarm` added from the cell's own.
    """
    text = cell.lstrip("'")
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBERS.fullmatch(text)
