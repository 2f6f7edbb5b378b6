"""Makes a trained sweep's tables: the scores, the costs, and the scores at the baseline's cost."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sopo.core.errors import SopoError
from sopo.core.files import read_record, write_jsonl
from sopo.core.table import Table
from sopo.data.labelled import labelled_row
from sopo.data.sources import load_parts
from sopo.experiments.accounts import MATCHED, Match, accounts, cost_table, matches, rl_systems
from sopo.experiments.comparison import compare, score_table
from sopo.experiments.launcher import Command, run_all
from sopo.experiments.levels import level_costs, level_table
from sopo.experiments.systems import SWEEP_FILE, Member, System, read_systems, sweep_systems
from sopo.models.card import saved_threshold
from sopo.training.run.held_out import held_out


def finished_systems(out: Path, failed: Sequence[str]) -> list[System]:
    """Returns the sweep's variants without the runs that failed."""
    lost = {out / name for name in failed}
    systems = [
        System(system.name, [m for m in system.members if m.run and m.run.path not in lost])
        for system in sweep_systems(out)
    ]
    return [system for system in systems if system.members]


def tabulate(out: Path, systems: list[System], jobs: int, level: float | None) -> list[Table]:
    """Returns all the tables that apply to the sweep, after scoring any model that they need."""
    shared_machine = read_record(out / SWEEP_FILE)["shared_machine"]
    if not systems:
        return []
    tables = [score_table(compare(systems, read_systems(systems)))]
    arrivals = level_costs(systems, level) if level else []
    if arrivals:
        tables.append(level_table(arrivals))
    trained = rl_systems(systems)
    if trained:
        costs = cost_table(accounts(trained))
        if shared_machine:
            warning = "The runs shared a machine, so their times are not those of a run alone."
            costs = replace(costs, note=f"{costs.note} {warning}")
        tables.append(costs)
    return tables + _matched_tables(trained, jobs, shared_machine)


def _matched_tables(trained: list[System], jobs: int, shared_machine: bool) -> list[Table]:
    """Compares the models that the runs had when they had spent as much as the baseline."""
    runs = [run for system in trained for run in system.runs]
    if len(trained) < 2 or not all(run.read_config().checkpoint.keep_all_best for run in runs):
        return []
    tables = []
    for kind, name in MATCHED.items():
        if kind == "device_hours" and shared_machine:
            continue
        matched = _score_matches(trained, kind, jobs)
        if matched:
            result = compare(trained, read_systems(matched))
            title = f"Scores at the {name} of {trained[0].name}"
            tables.append(score_table(result, f"matched-{name.lower()}", title))
    return tables


def _score_matches(systems: list[System], kind: str, jobs: int) -> list[System]:
    """Scores each run's matched model, and returns the evaluations. Returns none if any model is missing."""
    found = {system.name: matches(system, systems[0], kind) for system in systems}
    everything = [match for each in found.values() for match in each]
    if not all(found.values()) or not all(match.model for match in everything):
        return []
    commands = [_eval_command(match) for match in everything if not (_folder(match) / "scores.json").exists()]
    if failed := run_all(commands, jobs):
        raise SopoError(f"a matched model could not be scored; see {failed[0].log}")
    return [System(name, [_evaluation(match) for match in each]) for name, each in found.items()]


def _evaluation(match: Match) -> Member:
    # A run's own evaluation is given as a folder, from which `read_systems` learns the held-out rows.
    # The baseline's is always its own.
    if _own_stage(match):
        return Member(_folder(match))
    return Member(_folder(match) / "predictions.jsonl")


def _own_stage(match: Match) -> str | None:
    """Returns the stage under which the run has already scored the matched model, if it has."""
    if match.model == match.run.model:
        return "final"
    is_cold_start = match.model and not match.model_step and match.run.sft_model.exists()
    if is_cold_start and saved_threshold(str(match.model)) == saved_threshold(match.run.sft_model):
        return "sft"
    return None


def _folder(match: Match) -> Path:
    return match.run.path / "eval" / (_own_stage(match) or f"step-{match.model_step:06}")


def _eval_command(match: Match) -> Command:
    """Writes the run's held-out rows to a file, and returns the command that scores the model on them."""
    config, rows = match.run.read_config(), match.run.path / "eval" / "rows.jsonl"
    parts = load_parts(config.data)
    write_jsonl(rows, map(labelled_row, held_out(config.eval, parts)))
    sampler = config.sampler
    words = [sys.executable, "-m", "sopo", "eval", f"--model={match.model}", f"--data={rows.resolve()}"]
    words += [f"--out={_folder(match)}", f"--precision={config.student.precision}"]
    words += [f"--concurrency={sampler.max_batch}", f"--cache-gb={sampler.cache_gb}"]
    if config.student.form.writes_text:
        words.append(f"--temperature={config.eval.temperature}")
    if sampler.backend == "vllm":
        words += ["--sampler=vllm", f"--vllm-args={json.dumps(sampler.vllm_args)}"]
    return Command(str(_folder(match)), words, _folder(match).with_suffix(".log"))
