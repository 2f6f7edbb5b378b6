"""The look that all figures share, and the figure of validation F1 against cost."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from sopo.core.files import whole_file
from sopo.experiments.levels import validation_curve
from sopo.experiments.systems import System

# Names are never read as formulas. Journals refuse the Type 3 fonts that a PDF would otherwise get.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sopo",
    "pdf.fonttype": 42,
    "font.size": 9,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_NO_DATES = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None, "Creator": None}}
_COLUMNS = 3


def picture_of(figure: Figure, kind: str) -> bytes:
    """Returns the figure as the bytes of an `svg` or a `pdf` file."""
    picture = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure.savefig(picture, format=kind, metadata=_NO_DATES[kind])
    return picture.getvalue()


def export_figure(figure: Figure, folder: Path, name: str) -> None:
    for kind in _NO_DATES:
        with whole_file(folder / f"{name}.{kind}") as file:
            file.write(picture_of(figure, kind))


def draw_levels(systems: Sequence[System], level: float) -> Figure:
    """Draws a panel for each system and a line for each run, with the first system's behind in grey."""
    columns = min(len(systems), _COLUMNS)
    rows = math.ceil(len(systems) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(3.1 * columns, 6), 0.6 + 1.7 * rows), layout="constrained")
        panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
        for system, panel in zip(systems, panels, strict=False):
            if system is not systems[0]:
                _plot_runs(panel, systems[0], "#cccccc")
            _plot_runs(panel, system, COLOURS[0])
            panel.axhline(100 * level, color=COLOURS[1], linewidth=0.8, linestyle="--")
            panel.set_title(system.name, loc="left", fontweight="bold", fontsize=10)
            panel.set(xscale="log", ylim=(-3, 103))
            panel.xaxis.set_major_formatter("{x:.0e}")
            panel.xaxis.set_minor_formatter("")
            panel.spines[["top", "right"]].set_visible(False)
        for panel in panels[len(systems) :]:
            panel.set_visible(False)
        for panel in panels[len(systems) - columns : len(systems)]:  # the lowest of each column
            panel.tick_params(labelbottom=True)
        figure.supxlabel(f"Computed FLOPs. Each line is one run, and grey is {systems[0].name}.", fontsize=10)
        figure.supylabel("Validation span F1", fontsize=10)
    return figure


def _plot_runs(panel: Any, system: System, colour: str) -> None:
    for run in system.runs:
        points = [point for point in validation_curve(run) if point.flops_computed]
        costs = [point.flops_computed for point in points]
        scores = [100 * point.span_f1 for point in points]
        last_point = [-1] if points else []
        panel.plot(costs, scores, color=colour, linewidth=0.9, marker="o", markersize=3, markevery=last_point)


def export_levels(systems: Sequence[System], level: float, folder: Path) -> None:
    if validated := [system for system in systems if any(map(validation_curve, system.runs))]:
        export_figure(draw_levels(validated, level), folder, "level")
