"""What RL cost in FLOPs and device-hours, and which model a run had at another's cost."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from sopo.core.files import JsonObject, read_log, read_record
from sopo.core.table import Table
from sopo.experiments.systems import System
from sopo.training.run.folder import RunFolder, best_model

_KINDS = ("flops", "flops_computed", "device_hours")
MATCHED = {"flops": "FLOPs", "device_hours": "device-hours"}


@dataclass(frozen=True)
class Match:
    run: RunFolder
    step: int  # the last within the budget
    model_step: int | None  # the best on validation until then
    model: Path | None  # None if the run did not keep it


def running_costs(run: RunFolder) -> dict[str, list[float]]:
    """Returns the totals after each RL step, leaving out any kind of cost that is unknown."""
    config, lines = run.read_config(), read_log(run.metrics)
    for line in lines:
        if "seconds" in line:
            devices = line["devices"] + config.teacher.devices * config.has_teacher
            line["device_hours"] = line["seconds"] * devices / 3600
    knows_flops = not config.has_teacher or config.teacher.has_known_size
    return {
        kind: list(accumulate(line[kind] for line in lines))
        for kind in (_KINDS if knows_flops else ("device_hours",))
        if lines and all(kind in line for line in lines)
    }


def recovery(system: System) -> float | None:
    """The share of hints that were followed by a right answer, over all the steps of the system's runs."""
    steps = [line for run in system.runs for line in read_log(run.metrics) if line.get("hints")]
    hints = sum(line["hints"] for line in steps)
    return sum(line["recovered"] * line["hints"] for line in steps) / hints if hints else None


def matches(system: System, baseline: System, kind: str) -> list[Match]:
    """Each run is held to the cost of the baseline's run of the same seed, or else to their mean."""
    spent = {run.read_config().seed: running_costs(run).get(kind) for run in baseline.runs}
    budgets = {seed: costs[-1] for seed, costs in spent.items() if costs}
    found = []
    for run in system.runs:
        if budgets and (costs := running_costs(run).get(kind)):
            budget = budgets.get(run.read_config().seed, fmean(budgets.values()))
            found.append(_match(run, bisect_right(costs, budget * (1 + 1e-9))))
    return found


def _match(run: RunFolder, step: int) -> Match:
    scores = [(line["span"]["f1"], line["step"]) for line in read_log(run.validation) if line["step"] <= step]
    final = read_record(run.summary)["model_step"] if run.summary.exists() else None
    best = max(scores)[1] if scores else final if final == step else None
    if best is None:
        return Match(run, step, None, None)
    model = run.model if best == final else best_model(run.checkpoints, best)
    return Match(run, step, best, model if model.exists() else None)


def rl_systems(systems: Sequence[System]) -> list[System]:
    return [system for system in systems if system.runs and all(map(running_costs, system.runs))]


def accounts(systems: Sequence[System]) -> list[JsonObject]:
    """Means over each system's runs, against the first system that has RL steps."""
    trained, rows = rl_systems(systems), list[JsonObject]()
    for system in trained:
        costs = list(map(running_costs, system.runs))
        row: JsonObject = {"name": system.name, "steps": fmean(len(next(iter(c.values()))) for c in costs)}
        for kind in _KINDS:
            row[kind] = fmean(c[kind][-1] for c in costs) if all(kind in c for c in costs) else None
            first = (rows or [row])[0][kind]
            row[f"{kind}_ratio"] = row[kind] / first if first and row[kind] is not None else None
        for kind in MATCHED:
            row[f"{kind}_matched"] = [
                {"step": m.step, "model_step": m.model_step, "model": m.model and str(m.model)}
                for m in matches(system, trained[0], kind)
            ]
        rows.append(row)
    return rows


def cost_table(rows: Sequence[JsonObject]) -> Table:
    def cost(row: JsonObject, kind: str) -> list[str]:
        ratio = row[f"{kind}_ratio"]
        return [
            "unknown" if row[kind] is None else f"{row[kind]:.4g}",
            "-" if ratio is None else f"{ratio - 1:+.1%}",
        ]

    def steps(row: JsonObject, kind: str) -> str:
        cells = (
            f"{m['step']} ({m['model_step']}{'' if m['model'] else ', not kept'})"
            if m["model_step"] is not None
            else str(m["step"])
            for m in row[f"{kind}_matched"]
        )
        return ", ".join(cells) or "-"

    body = []
    for row in rows:
        costs = (cell for kind in _KINDS for cell in cost(row, kind))
        body.append([row["name"], f"{row['steps']:g}", *costs, *(steps(row, kind) for kind in MATCHED)])
    header = ["system", "steps", "FLOPs", "extra", "computed", "extra", "device-hours", "extra"]
    note = (
        f"RL steps only. A matched step is the last within the cost of {rows[0]['name']}; in brackets "
        "is the step of the best model until then, which checkpoint.keep_all_best "
        "keeps as checkpoints/best-STEP."
    )
    return Table("costs", "Cost of a run", [*header, "FLOP-matched", "time-matched"], body, note)
