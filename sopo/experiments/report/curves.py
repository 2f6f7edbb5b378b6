"""Training curves, as charts for the page and as one figure for a paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, isfinite
from statistics import fmean
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sopo.core.files import JsonObject, read_log
from sopo.core.pages.chart import Chart, Line, Point, round_axis
from sopo.experiments.accounts import running_costs
from sopo.experiments.figures import COLOURS, STYLE
from sopo.experiments.systems import System
from sopo.rl.stats import ending_shares
from sopo.training.run.folder import RunFolder

AXES = {"steps": "RL step", "flops": "FLOPs (the paper's estimate)"}
_NO_HINT = ("no_teacher", "teacher_failed", "hint_withheld", "context_full")
_DASHES = ("", "6 5", "2 3", "8 3 2 3")
_MOST_POINTS = 320  # of a line
_FIGURE_COLUMNS = 4

Series = dict[int, Point]  # by step


@dataclass(frozen=True)
class Measure:
    title: str
    is_share: bool = False  # a fraction, which is shown from 0 to 100 as the tables' scores are
    is_smoothed: bool = True


_MEASURES = {
    "validation": Measure("Validation span F1", is_share=True, is_smoothed=False),
    "reward": Measure("Reward"),
    "first_turn_f1": Measure("First-turn F1", is_share=True),
    "recovered": Measure("Recovery after a hint, %", is_share=True),
    "solved": Measure("Episodes solved, %", is_share=True),
    "turn_limit": Measure("Episodes at the turn limit, %", is_share=True),
    "no_hint": Measure("Episodes left without a hint, %", is_share=True),
    "unparsable": Measure("Episodes unparsable, %", is_share=True),
    "empty_on_faithful": Measure("No flag on faithful rows, %", is_share=True),
    "empty_on_hallucinated": Measure("No flag on hallucinated rows, %", is_share=True),
    "turns": Measure("Turns in an episode"),
    "tokens_per_turn": Measure("Tokens in a turn"),
    "entropy": Measure("Entropy"),
    "tied": Measure("Groups with tied rewards, %", is_share=True),
    "leak_rate": Measure("Hints that leak the answer, %", is_share=True),
    "sft_validation": Measure("Validation span F1, by supervised step", is_share=True, is_smoothed=False),
    "sft_loss": Measure("Loss, by supervised step"),
}


class Look(NamedTuple):
    colour: str
    dashes: str


def look_of(index: int) -> Look:
    """Returns how the system at this index is drawn. Once the colours run out, the lines get dashes."""
    turn, place = divmod(index, len(COLOURS))
    return Look(COLOURS[place], _DASHES[turn % len(_DASHES)])


def charts_of(systems: Sequence[System], axis: str) -> list[Chart]:
    """Returns a chart for each measure that has data. Each run is a thin line, and their mean a thick one."""
    series = [[_series(run, axis) for run in system.runs] for system in systems]
    charts = []
    for key, measure in _MEASURES.items():
        lines = []
        for index, runs in enumerate(series):
            lines += _lines([run[key] for run in runs if run[key]], look_of(index), measure)
        if lines:
            points = [point for line in lines for point in line.points]
            x = round_axis([0, *(x for x, _ in points)], least_step=1)
            y = round_axis([0, 100] if measure.is_share else [y for _, y in points])
            charts.append(Chart(measure.title, lines, x, y))
    return charts


def has_rl_curves(systems: Sequence[System], axis: str) -> bool:
    return any(_places(run, axis) for system in systems for run in system.runs)


def _places(run: RunFolder, axis: str) -> list[float]:
    """Returns where each RL step lies on the axis. That is nowhere if its FLOPs are unknown."""
    if axis == "flops":
        return running_costs(run).get("flops", [])
    return [line["step"] for line in read_log(run.metrics)]


def _series(run: RunFolder, axis: str) -> dict[str, Series]:
    """Returns the run's series for each measure."""
    series: dict[str, Series] = {key: {} for key in _MEASURES}

    def add(key: str, step: int, place: float, value: float | None) -> None:
        if value is not None and isfinite(value):
            series[key][step] = (place, 100 * value if _MEASURES[key].is_share else value)

    for line in read_log(run.sft_metrics):
        add("sft_loss", line["step"], line["step"], line["loss"])
    for line in read_log(run.sft_validation):
        add("sft_validation", line["step"], line["step"], line["span"]["f1"])
    places = [0, *_places(run, axis)]  # by step
    for line in read_log(run.validation):
        if line["step"] < len(places):
            add("validation", line["step"], places[line["step"]], line["span"]["f1"])
    for place, line in zip(places[1:], read_log(run.metrics), strict=False):
        values = _with_shares(line)
        for key in _MEASURES:
            add(key, line["step"], place, values.get(key))
    return series


def _with_shares(line: JsonObject) -> JsonObject:
    """Adds to an RL step's metrics the shares that are charted."""
    endings = ending_shares(line)
    shares = {
        "tied": 1 - line["kept_groups"] / line["groups"],
        "no_hint": sum(endings.get(name, 0) for name in _NO_HINT),
        "leak_rate": line["leak_rate"] if line["teacher_calls"] else None,
    }
    return line | endings | shares


def _lines(runs: list[Series], look: Look, measure: Measure) -> list[Line]:
    """Returns a thin line for each of a system's runs, and a thick one for their mean."""
    if not runs:
        return []
    mean = _mean(runs)
    if measure.is_smoothed:
        mean = _smoothed(mean)
    each_run = [list(run.values()) for run in runs]
    lines = [
        Line(_thinned(points), look.colour, 1, 0.3, look.dashes) for points in each_run if points != mean
    ]
    has_dots = len(mean) < 3 or (not measure.is_smoothed and len(mean) < 20)
    return [*lines, Line(_thinned(mean), look.colour, dashes=look.dashes, has_dots=has_dots)]


def _mean(runs: list[Series]) -> list[Point]:
    """Averages the runs step by step, until the first of them ends."""
    last_step = min(max(run) for run in runs)
    mean = []
    for step in sorted({step for run in runs for step in run if step <= last_step}):
        points = [run[step] for run in runs if step in run]
        mean.append((fmean(x for x, _ in points), fmean(y for _, y in points)))
    return mean


def _smoothed(points: list[Point]) -> list[Point]:
    """Averages each value with its neighbours, of which it has one on each side for every 30 points."""
    values = [y for _, y in points]
    smoothed = []
    for index, (x, _) in enumerate(points):
        # Near an end the window shrinks on both sides, so that a steep start is not flattened.
        reach = min(len(points) // 30, index, len(points) - 1 - index)
        smoothed.append((x, fmean(values[index - reach : index + reach + 1])))
    return smoothed


def _thinned(points: list[Point]) -> list[Point]:
    """Keeps evenly spaced points, and the last."""
    stride = ceil(len(points) / _MOST_POINTS)
    return [*points[:-1:stride], points[-1]]


def draw_figure(charts: Sequence[Chart], names: Sequence[str], axis: str) -> Figure:
    """Draws the charts as the panels of one figure, with the systems' names as its legend."""
    columns = min(len(charts), _FIGURE_COLUMNS)
    rows = ceil(len(charts) / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(3.25 * columns, 0.6 + 2.25 * rows), layout="constrained")
        for number, chart in enumerate(charts, 1):
            panel = figure.add_subplot(rows, columns, number)
            for line in chart.lines:
                panel.add_line(_figure_line(line))
            panel.set_xticks([tick.value for tick in chart.x.ticks], [tick.label for tick in chart.x.ticks])
            panel.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
            panel.set_title(chart.title, loc="left", fontweight="bold", fontsize=10)
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(alpha=0.25)
        figure.supxlabel(f"{AXES[axis]}, unless the title says otherwise", fontsize=10)
        looks = map(look_of, range(len(names)))
        handles = [_figure_line(Line([], look.colour, dashes=look.dashes)) for look in looks]
        figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False)
    return figure


def _figure_line(line: Line) -> Line2D:
    drawn = Line2D([x for x, _ in line.points], [y for _, y in line.points], color=line.colour)
    drawn.set(linewidth=line.width, alpha=line.opacity, marker="." if line.has_dots else "", clip_on=False)
    drawn.set_dashes([float(length) / 2 for length in line.dashes.split()])
    return drawn
