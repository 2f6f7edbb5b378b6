"""What each run cost until its validation span F1 first reached a level."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from statistics import median

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_log
from sopo.core.table import Table, percent
from sopo.experiments.accounts import recovery, running_costs
from sopo.experiments.systems import System
from sopo.training.run.folder import RunFolder

COSTS = ("steps", "flops", "flops_computed")


@dataclass(frozen=True)
class Point:
    """One validation of a run, and the cost of the steps before it. An unknown cost is None."""

    span_f1: float
    steps: int
    flops: float | None
    flops_computed: float | None


@dataclass(frozen=True)
class Arrival:
    """A run's first validation at the level, or its last one if it never got there."""

    seed: int
    reached: bool
    point: Point


@dataclass(frozen=True)
class Median:
    value: float
    is_lower_bound: bool  # half of the runs or more never got there, so the true median is higher


def validation_curve(run: RunFolder) -> list[Point]:
    """The validations of the RL stage, or of the supervised stage for a run without RL."""
    config = run.read_config()
    if config.train.steps:
        costs, log = running_costs(run), run.validation
    else:  # a supervised step counts every token that it reads, which is not the paper's estimate
        each_step = (line.get("flops", 0.0) for line in read_log(run.sft_metrics))
        costs, log = {"flops_computed": list(accumulate(each_step))}, run.sft_validation

    def spent(kind: str, step: int) -> float | None:
        totals = [0.0, *costs.get(kind, [])]
        return totals[step] if step < len(totals) else None

    return [
        Point(
            line["span"]["f1"],
            line["step"],
            spent("flops", line["step"]),
            spent("flops_computed", line["step"]),
        )
        for line in read_log(log)
    ]


def arrival(run: RunFolder, level: float) -> Arrival | None:
    """None for a run that was never validated, or that is still on its way."""
    config, curve = run.read_config(), validation_curve(run)
    if first := next((point for point in curve if point.span_f1 >= level), None):
        return Arrival(config.seed, True, first)
    if not (curve and run.is_finished(config)):
        return None
    stop = config.train.stop_at_f1
    if config.train.steps and stop and curve[-1].span_f1 >= stop:
        raise InputError(f"{run.path} was stopped at {stop:g}, so its cost of reaching {level:g} is unknown")
    return Arrival(config.seed, False, curve[-1])


def median_cost(arrivals: Sequence[Arrival], kind: str) -> Median | None:
    """A run that never reached the level counts as dearer than every run that did."""
    costs = [getattr(each.point, kind) for each in arrivals]
    if None in costs:
        return None
    value = median(cost if each.reached else math.inf for cost, each in zip(costs, arrivals, strict=True))
    return Median(median(costs), True) if math.isinf(value) else Median(value, False)


def own_level(systems: Sequence[System]) -> float | None:
    """The level at which the runs were set to stop, if they agree on one."""
    levels = {run.read_config().train.stop_at_f1 for system in systems for run in system.runs} - {0.0}
    return levels.pop() if len(levels) == 1 else None


def level_costs(systems: Sequence[System], level: float) -> list[JsonObject]:
    """One record for each system whose runs were all validated, and have all arrived or ended."""
    records = []
    for system in systems:
        arrivals = [found for run in system.runs if (found := arrival(run, level))]
        if not arrivals or len(arrivals) < len(system.runs):
            continue
        medians = {kind: median_cost(arrivals, kind) for kind in COSTS}
        records.append(
            {
                "name": system.name,
                "level": level,
                "recovered": recovery(system),
                "runs": [{"seed": a.seed, "reached": a.reached, **asdict(a.point)} for a in arrivals],
                "median": {kind: found and asdict(found) for kind, found in medians.items()},
            }
        )
    return records


def level_table(records: Sequence[JsonObject]) -> Table:
    baseline, rows = records[0], []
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


def _median_cell(found: JsonObject | None, style: str) -> str:
    return "-" if found is None else _bounded(format(found["value"], style), found["is_lower_bound"])


def _ratio_cell(ours: JsonObject | None, theirs: JsonObject | None) -> str:
    if not (ours and theirs and theirs["value"]) or (ours["is_lower_bound"] and theirs["is_lower_bound"]):
        return "-"
    ratio = f"{ours['value'] / theirs['value']:.3f}"
    return f"<{ratio}" if theirs["is_lower_bound"] else _bounded(ratio, ours["is_lower_bound"])


def _cheaper_cell(ours: Sequence[JsonObject], theirs: Sequence[JsonObject]) -> str:
    their_runs = {run["seed"]: run for run in theirs if run["flops_computed"] is not None}
    pairs = [
        (run, their_runs[run["seed"]])
        for run in ours
        if run["seed"] in their_runs and run["flops_computed"] is not None
    ]
    wins = sum(_is_cheaper(run, other) for run, other in pairs)
    return f"{wins} of {len(pairs)}" if pairs else "-"


def _is_cheaper(run: JsonObject, other: JsonObject) -> bool:
    ours, theirs = run["flops_computed"], other["flops_computed"]
    return bool(run["reached"] and (ours < theirs if other["reached"] else ours <= theirs))
