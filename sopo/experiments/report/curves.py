"""Training curves, against steps and against FLOPs."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sopo.core.files import JsonObject, read_log
from sopo.eval.bootstrap import Array
from sopo.experiments.accounts import running_costs
from sopo.experiments.figures import COLOURS, STYLE
from sopo.experiments.systems import System
from sopo.rl.stats import ending_shares
from sopo.training.run.folder import RunFolder

AXES = {"steps": "RL step", "flops": "FLOPs (the paper's estimate)"}
_PANELS = {
    "validation": "Validation span F1",
    "reward": "Reward",
    "first_turn_f1": "First-turn F1",
    "recovered": "Recovery after a hint",
    "cold_start": "Cold start's loss, by its own step",
    "empty_on_faithful": "Empty on faithful rows",
    "empty_on_hallucinated": "Empty on hallucinated rows",
    "solved": "Episodes solved",
    "unparsable": "Episodes unparsable",
    "turns": "Turns an episode",
    "tokens_per_turn": "Tokens a turn",
    "entropy": "Entropy",
    "tied": "Share of tied groups",
    "leak_rate": "Leak rate",
    "turn_limit": "Episodes at the turn limit",
    "no_hint": "Episodes left without a hint",
}
_SHARES = (
    "recovered",
    "empty_on_faithful",
    "empty_on_hallucinated",
    "solved",
    "unparsable",
    "tied",
    "leak_rate",
    "turn_limit",
    "no_hint",
)
_NO_HINT = ("no_teacher", "teacher_failed", "hint_withheld", "context_full")
_DASHES = ("-", "--", ":", "-.")


def draw_curves(systems: Sequence[System], axis: str) -> Figure:
    """A thin line is one run, and a thick one the mean of a system's runs, smoothed."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(13, 9.6), layout="constrained")
        panels = dict(zip(_PANELS, figure.subplots(4, 4).flat, strict=True))
        handles = []
        for index, system in enumerate(systems):
            look: Any = {"color": COLOURS[index % 7], "linestyle": _DASHES[index // 7 % 4]}
            handles.append(Line2D([], [], **look))
            runs = [_series(run, axis) for run in system.runs]
            for key, panel in panels.items():
                _plot(panel, [run[key] for run in runs if key in run], look, smooth=key != "validation")
        for key, panel in panels.items():
            panel.set_title(_PANELS[key], loc="left", fontweight="bold", fontsize=10)
            panel.spines[["top", "right"]].set_visible(False)
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            panel.grid(alpha=0.25)
            if key in _SHARES:
                panel.set_ylim(-0.02, 1.02)
        figure.supxlabel(AXES[axis], fontsize=10)
        names = [system.name for system in systems]
        figure.legend(handles, names, loc="outside upper center", ncols=min(len(names), 6), frameon=False)
    return figure


def _series(run: RunFolder, axis: str) -> dict[str, Array]:
    """Each is [2, points]: x and y, with NaN where a step has no value."""
    lines: list[JsonObject] = read_log(run.metrics)
    costs = running_costs(run).get("flops") if axis == "flops" else [line["step"] for line in lines]
    losses = [(line["step"], line["loss"]) for line in read_log(run.sft_metrics)]
    cold_start = {"cold_start": np.array(losses, float).reshape(-1, 2).T}
    if not costs:
        return cold_start
    for line in lines:
        line["tied"] = 1 - line["kept_groups"] / line["groups"]
        endings = ending_shares(line)
        line |= endings | {"no_hint": sum(endings.get(name, 0) for name in _NO_HINT)}
        line["leak_rate"] = line["leak_rate"] if line["teacher_calls"] else None
    series = {key: np.array([costs, [line.get(key) for line in lines]], float) for key in _PANELS}
    x = [0, *costs]
    points = [
        (x[line["step"]], line["span"]["f1"]) for line in read_log(run.validation) if line["step"] < len(x)
    ]
    return series | cold_start | {"validation": np.array(points, float).reshape(-1, 2).T}


def _plot(panel: Any, runs: list[Array], look: JsonObject, smooth: bool) -> None:
    if not runs or not (length := min(run.shape[1] for run in runs)):
        return
    for x, y in runs:
        panel.plot(x, y, **look, linewidth=0.6, alpha=0.25)
    x, y = np.stack([run[:, :length] for run in runs], axis=1)
    window = np.ones(length // 30 * 2 + 1 if smooth else 1)
    total, count = (np.convolve(values.sum(0), window, "same") for values in (np.nan_to_num(y), ~np.isnan(y)))
    mean = np.divide(total, count, out=np.full(length, np.nan), where=count > 0)
    panel.plot(x.mean(0), mean, **look, linewidth=1.8, marker="." if not smooth or length < 3 else None)
