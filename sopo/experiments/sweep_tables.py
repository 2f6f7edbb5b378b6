"""A trained sweep's tables: scores, costs, and scores at the baseline's cost."""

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
from sopo.training.run.folder import held_out


def finished_systems(out: Path, failed: Sequence[str]) -> list[System]:
    lost = {out / name for name in failed}
    systems = [
        System(system.name, [m for m in system.members if m.run and m.run.path not in lost])
        for system in sweep_systems(out)
    ]
    return [system for system in systems if system.members]


def tabulate(out: Path, systems: list[System], jobs: int, level: float | None) -> list[Table]:
    shared = read_record(out / SWEEP_FILE)["shared_machine"]
    if not systems:
        return []
    tables = [_scores(systems, "scores", "Scores")]
    if level and (arrivals := level_costs(systems, level)):
        tables.append(level_table(arrivals))
    if trained := rl_systems(systems):
        costs = cost_table(accounts(trained))
        warning = " The runs shared a machine, so their times are not those of a run alone." * shared
        tables.append(replace(costs, note=costs.note + warning))
    keeps_models = all(run.read_config().checkpoint.keep_all_best for s in trained for run in s.runs)
    if len(trained) > 1 and keeps_models:
        for kind, name in MATCHED.items():
            if not (shared and kind == "device_hours") and (matched := _score_matches(trained, kind, jobs)):
                title = f"Scores at the {name} of {trained[0].name}"
                tables.append(_scores(trained, f"matched-{name.lower()}", title, matched))
    return tables


def _scores(systems: list[System], name: str, title: str, scored: Sequence[System] = ()) -> Table:
    """`scored` holds the models' answers, where they are not the final ones of `systems`."""
    return score_table(compare(systems, read_systems(scored or systems)), name, title)


def _score_matches(systems: list[System], kind: str, jobs: int) -> list[System]:
    found = {system.name: matches(system, systems[0], kind) for system in systems}
    everything = [match for each in found.values() for match in each]
    if not (all(found.values()) and all(match.model for match in everything)):
        return []
    commands = [_eval_command(match) for match in everything if not (_folder(match) / "scores.json").exists()]
    if failed := run_all(commands, jobs):
        raise SopoError(f"a matched model could not be scored; see {failed[0].log}")
    # The first is a run's own folder, so it says which rows were held out.
    return [
        System(
            name,
            [Member(_folder(m)) if _own_stage(m) else Member(_folder(m) / "predictions.jsonl") for m in each],
        )
        for name, each in found.items()
    ]


def _own_stage(match: Match) -> str | None:
    """That of the run itself, if it has scored this model."""
    if match.model == match.run.model:
        return "final"
    is_cold_start = match.model and not match.model_step and match.run.sft_model.exists()
    if is_cold_start and saved_threshold(str(match.model)) == saved_threshold(match.run.sft_model):
        return "sft"
    return None


def _folder(match: Match) -> Path:
    return match.run.path / "eval" / (_own_stage(match) or f"step-{match.model_step:06}")


def _eval_command(match: Match) -> Command:
    config, rows = match.run.read_config(), match.run.path / "eval" / "rows.jsonl"
    parts = load_parts(config.data)
    write_jsonl(rows, map(labelled_row, held_out(config, parts)))
    sampler = config.sampler
    words = [sys.executable, "-m", "sopo", "eval", f"--model={match.model}", f"--data={rows.resolve()}"]
    words += [f"--out={_folder(match)}", f"--precision={config.student.precision}"]
    words += [f"--concurrency={sampler.max_batch}", f"--cache-gb={sampler.cache_gb}"]
    if config.student.answer == "quotes":
        words.append(f"--temperature={config.eval.temperature}")
    if sampler.backend == "vllm":
        words += ["--sampler=vllm", f"--vllm-args={json.dumps(sampler.vllm_args)}"]
    return Command(str(_folder(match)), words, _folder(match).with_suffix(".log"))
