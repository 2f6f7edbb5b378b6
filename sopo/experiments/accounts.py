"""Adds up what RL cost in FLOPs and device-hours, and finds the model that a run had at another's cost."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from sopo.core.files import read_log, read_record
from sopo.core.table import Table
from sopo.experiments.systems import System
from sopo.training.run.folder import RunFolder, best_model

_KINDS = ("flops", "flops_computed", "device_hours")
MATCHED = {"flops": "FLOPs", "device_hours": "device-hours"}


@dataclass(frozen=True)
class Match:
    """Where a run stood when it had spent what the baseline spent in all."""

    run: RunFolder
    step: int  # the last step within the budget
    model_step: int | None  # the step of the best model on validation until then
    model: Path | None  # None if the run did not keep that model


class MatchedStep(TypedDict):
    """A `Match`, as JSON."""

    step: int
    model_step: int | None
    model: str | None


class Account(TypedDict):
    """The mean cost of a system's runs. An unknown cost is None, and ratios are to the first system."""

    name: str
    steps: float
    flops: float | None  # by the paper's estimate
    flops_ratio: float | None
    flops_computed: float | None  # of every token that went through a model
    flops_computed_ratio: float | None
    device_hours: float | None
    device_hours_ratio: float | None
    flops_matched: list[MatchedStep]  # one for each run
    device_hours_matched: list[MatchedStep]


def running_costs(run: RunFolder) -> dict[str, list[float]]:
    """Returns the totals after each RL step, leaving out any kind of cost that is unknown."""
    config = run.read_config()
    lines = read_log(run.metrics)
    teacher_devices = config.teacher.devices if config.has_teacher else 0
    for line in lines:
        if "seconds" in line:
            line["device_hours"] = line["seconds"] * (line["devices"] + teacher_devices) / 3600
    knows_flops = not config.has_teacher or config.teacher.has_known_size
    kinds = _KINDS if knows_flops else ("device_hours",)
    totals = {}
    for kind in kinds:
        if lines and all(kind in line for line in lines):
            totals[kind] = list(accumulate(line[kind] for line in lines))
    return totals


def recovery(system: System) -> float | None:
    """Returns the share of hints that were followed by a right answer, over all the system's runs."""
    steps = [line for run in system.runs for line in read_log(run.metrics) if line.get("hints")]
    hints = sum(line["hints"] for line in steps)
    return sum(line["recovered"] * line["hints"] for line in steps) / hints if hints else None


def matches(system: System, baseline: System, kind: str) -> list[Match]:
    """Finds where each run stood at the baseline's cost.

    A run's budget is the cost of the baseline's run with the same seed, or else the mean of all its runs.
    """
    spent = {run.read_config().seed: running_costs(run).get(kind) for run in baseline.runs}
    budgets = {seed: costs[-1] for seed, costs in spent.items() if costs}
    found = []
    for run in system.runs:
        costs = running_costs(run).get(kind)
        if budgets and costs:
            budget = budgets.get(run.read_config().seed, fmean(budgets.values()))
            step = bisect_right(costs, budget * (1 + 1e-9))  # with room for rounding error
            found.append(_match(run, step))
    return found


def _match(run: RunFolder, step: int) -> Match:
    scores = [(line["span"]["f1"], line["step"]) for line in read_log(run.validation) if line["step"] <= step]
    final_step = read_record(run.summary)["model_step"] if run.summary.exists() else None
    if scores:
        _, best_step = max(scores)
    elif final_step == step:
        best_step = step
    else:
        return Match(run, step, None, None)
    model = run.model if best_step == final_step else best_model(run.checkpoints, best_step)
    return Match(run, step, best_step, model if model.exists() else None)


def rl_systems(systems: Sequence[System]) -> list[System]:
    """Returns the systems whose runs have all taken an RL step."""
    return [system for system in systems if system.runs and all(map(running_costs, system.runs))]


def accounts(systems: Sequence[System]) -> list[Account]:
    """Returns the account of each system that has RL steps. The first of those is the baseline."""
    trained = rl_systems(systems)
    return [_account(system, baseline=trained[0]) for system in trained]


def _account(system: System, baseline: System) -> Account:
    ours, theirs = _mean_costs(system), _mean_costs(baseline)

    def ratio(kind: str) -> float | None:
        return ours[kind] / theirs[kind] if kind in ours and theirs.get(kind) else None

    def matched(kind: str) -> list[MatchedStep]:
        return [
            MatchedStep(step=m.step, model_step=m.model_step, model=str(m.model) if m.model else None)
            for m in matches(system, baseline, kind)
        ]

    return Account(
        name=system.name,
        steps=fmean(len(read_log(run.metrics)) for run in system.runs),
        flops=ours.get("flops"),
        flops_ratio=ratio("flops"),
        flops_computed=ours.get("flops_computed"),
        flops_computed_ratio=ratio("flops_computed"),
        device_hours=ours.get("device_hours"),
        device_hours_ratio=ratio("device_hours"),
        flops_matched=matched("flops"),
        device_hours_matched=matched("device_hours"),
    )


def _mean_costs(system: System) -> dict[str, float]:
    """Returns the mean total of each kind of cost that is known for all the system's runs."""
    costs = [running_costs(run) for run in system.runs]
    known = [kind for kind in _KINDS if all(kind in totals for totals in costs)]
    return {kind: fmean(totals[kind][-1] for totals in costs) for kind in known}


def cost_table(records: Sequence[Account]) -> Table:
    rows = [
        [
            account["name"],
            f"{account['steps']:g}",
            *_cost_cells(account["flops"], account["flops_ratio"]),
            *_cost_cells(account["flops_computed"], account["flops_computed_ratio"]),
            *_cost_cells(account["device_hours"], account["device_hours_ratio"]),
            _matched_cell(account["flops_matched"]),
            _matched_cell(account["device_hours_matched"]),
        ]
        for account in records
    ]
    header = ["system", "steps", "FLOPs", "extra FLOPs", "computed FLOPs", "extra computed"]
    header += ["device-hours", "extra hours", "FLOP-matched", "time-matched"]
    note = (
        f"These are the costs of RL steps only. A matched step is the last within the cost of "
        f"{records[0]['name']}. In brackets is the step of the best model until then, "
        "which checkpoint.keep_all_best keeps as checkpoints/best-STEP."
    )
    return Table("costs", "Cost of a run", header, rows, note)


def _cost_cells(cost: float | None, ratio: float | None) -> list[str]:
    cost_cell = "unknown" if cost is None else f"{cost:.4g}"
    extra_cell = "-" if ratio is None else f"{ratio - 1:+.1%}"
    return [cost_cell, extra_cell]


def _matched_cell(matched: Sequence[MatchedStep]) -> str:
    parts = []
    for match in matched:
        if match["model_step"] is None:
            parts.append(str(match["step"]))
        elif match["model"]:
            parts.append(f"{match['step']} ({match['model_step']})")
        else:
            parts.append(f"{match['step']} ({match['model_step']}, not kept)")
    return ", ".join(parts) or "-"
