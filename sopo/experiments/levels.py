"""Finds what each run had cost when its validation span F1 first reached a level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import Literal, TypedDict

from sopo.core.errors import InputError
from sopo.core.files import read_log
from sopo.core.table import Table, percent
from sopo.experiments.accounts import recovery, running_costs
from sopo.experiments.systems import System
from sopo.training.run.folder import RunFolder

Cost = Literal["steps", "flops", "flops_computed"]
COSTS: tuple[Cost, ...] = ("steps", "flops", "flops_computed")


@dataclass(frozen=True)
class Point:
    """One validation of a run, and the cost of the steps before it. An unknown cost is None."""

    span_f1: float
    steps: int
    flops: float | None
    flops_computed: float | None


class Arrival(TypedDict):
    """A run's first validation at the level, or its last one if it never got there."""

    seed: int
    reached: bool
    span_f1: float
    steps: int
    flops: float | None
    flops_computed: float | None


class Median(TypedDict):
    value: float
    is_lower_bound: bool  # half of the runs or more never got there, so the true median is higher


class LevelCost(TypedDict):
    """What one system's runs spent to reach a level."""

    name: str
    level: float
    recovered: float | None  # the share of hints that were followed by a right answer
    runs: list[Arrival]
    median: dict[Cost, Median | None]


def validation_curve(run: RunFolder) -> list[Point]:
    """Returns the validations of the RL stage, or of the supervised stage for a run without RL."""
    if run.read_config().train.steps:
        costs = running_costs(run)
        validations = read_log(run.validation)
    else:  # a supervised step counts every token that it reads, which is not the paper's estimate
        step_flops = (line.get("flops", 0.0) for line in read_log(run.sft_metrics))
        costs = {"flops_computed": list(accumulate(step_flops))}
        validations = read_log(run.sft_validation)

    def spent(kind: Cost, step: int) -> float | None:
        totals = [0.0, *costs.get(kind, [])]
        return totals[step] if step < len(totals) else None

    points = []
    for line in validations:
        step = line["step"]
        points.append(Point(line["span"]["f1"], step, spent("flops", step), spent("flops_computed", step)))
    return points


def arrival(run: RunFolder, level: float) -> Arrival | None:
    """Finds when a run reached the level. Returns None if it was never validated, or is still on its way."""
    config = run.read_config()
    curve = validation_curve(run)

    def arrival_at(point: Point, reached: bool) -> Arrival:
        return Arrival(
            seed=config.seed,
            reached=reached,
            span_f1=point.span_f1,
            steps=point.steps,
            flops=point.flops,
            flops_computed=point.flops_computed,
        )

    for point in curve:
        if point.span_f1 >= level:
            return arrival_at(point, reached=True)
    if not curve or not run.is_finished(config.train):
        return None
    stop = config.train.stop_at_f1
    if config.train.steps and stop and curve[-1].span_f1 >= stop:
        raise InputError(f"{run.path} was stopped at {stop:g}, so its cost of reaching {level:g} is unknown")
    return arrival_at(curve[-1], reached=False)


def median_cost(arrivals: Sequence[Arrival], kind: Cost) -> Median | None:
    """Returns the runs' median cost. One that never reached the level counts as dearer than any that did."""
    spent, needed = [], []
    for each in arrivals:
        cost = each[kind]
        if cost is None:
            return None
        spent.append(cost)
        needed.append(cost if each["reached"] else math.inf)
    if math.isinf(median(needed)):
        return Median(value=median(spent), is_lower_bound=True)
    return Median(value=median(needed), is_lower_bound=False)


def own_level(systems: Sequence[System]) -> float | None:
    """Returns the level at which the runs were set to stop, if they agree on one."""
    levels = {run.read_config().train.stop_at_f1 for system in systems for run in system.runs} - {0.0}
    return levels.pop() if len(levels) == 1 else None


def level_costs(systems: Sequence[System], level: float) -> list[LevelCost]:
    """Returns a record for each system whose runs were all validated, and have all arrived or ended."""
    records = []
    for system in systems:
        found = [arrival(run, level) for run in system.runs]
        arrivals = [each for each in found if each is not None]
        if not arrivals or len(arrivals) < len(system.runs):
            continue
        medians = {kind: median_cost(arrivals, kind) for kind in COSTS}
        records.append(
            LevelCost(
                name=system.name, level=level, recovered=recovery(system), runs=arrivals, median=medians
            )
        )
    return records


def level_table(records: Sequence[LevelCost]) -> Table:
    baseline = records[0]
    rows = []
    for record in records:
        runs, medians = record["runs"], record["median"]
        row = [record["name"], f"{sum(run['reached'] for run in runs)} of {len(runs)}"]
        row.append(", ".join(_bounded(f"{run['steps']}", not run["reached"]) for run in runs))
        row.append(_median_cell(medians["steps"], "g"))
        for kind in ("flops", "flops_computed"):
            row += [_median_cell(medians[kind], ".3g"), _ratio_cell(medians[kind], baseline["median"][kind])]
        row.append("-" if record is baseline else _cheaper_cell(runs, baseline["runs"]))
        rows.append([*row, percent(record["recovered"])])
    header = ["system", "reached", "steps by seed", "median steps", "median FLOPs", "ratio"]
    header += ["median computed", "its ratio", "cheaper in", "recovered %"]
    note = (
        f"Ratios are to {baseline['name']}. A run that never got there shows what it spent after a >, "
        "and counts as dearer than any run that did. FLOPs are the paper's estimate, and computed FLOPs "
        'count every token that went through a model; both include the teacher\'s. "Cheaper in" counts '
        f"the seeds in which a system got there with fewer computed FLOPs than {baseline['name']} spent."
    )
    title = f"Cost of reaching {100 * baseline['level']:g} span F1 on validation"
    return Table("level", title, header, rows, note)


def _bounded(text: str, is_lower_bound: bool) -> str:
    return f">{text}" if is_lower_bound else text


def _median_cell(found: Median | None, style: str) -> str:
    return "-" if found is None else _bounded(format(found["value"], style), found["is_lower_bound"])


def _ratio_cell(ours: Median | None, theirs: Median | None) -> str:
    if ours is None or theirs is None or not theirs["value"]:
        return "-"
    if ours["is_lower_bound"] and theirs["is_lower_bound"]:
        return "-"
    ratio = f"{ours['value'] / theirs['value']:.3f}"
    return f"<{ratio}" if theirs["is_lower_bound"] else _bounded(ratio, ours["is_lower_bound"])


def _cheaper_cell(ours: Sequence[Arrival], theirs: Sequence[Arrival]) -> str:
    """Counts the seeds in which our run reached the level for fewer computed FLOPs than theirs."""
    their_runs = {run["seed"]: run for run in theirs if run["flops_computed"] is not None}
    wins = pairs = 0
    for run in ours:
        other = their_runs.get(run["seed"])
        our_cost = run["flops_computed"]
        their_cost = other["flops_computed"] if other else None
        if other is None or our_cost is None or their_cost is None:
            continue
        pairs += 1
        is_cheaper = our_cost < their_cost if other["reached"] else our_cost <= their_cost
        if run["reached"] and is_cheaper:
            wins += 1
    return f"{wins} of {pairs}" if pairs else "-"
