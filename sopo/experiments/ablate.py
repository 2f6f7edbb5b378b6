"""Trains a sweep, scores its runs at a matched cost, and tabulates it."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from sopo.config_files import write_config
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.files import read_record, write_jsonl, write_record
from sopo.core.table import Table
from sopo.data.labelled import labelled_row
from sopo.data.sources import load_dataset
from sopo.experiments.accounts import MATCHED, Match, accounts, cost_table, matches, rl_systems
from sopo.experiments.comparison import compare, score_table
from sopo.experiments.launcher import Command, run_all, train_words
from sopo.experiments.sweep import Job, Sweep
from sopo.experiments.systems import SWEEP_FILE, Member, System, read_systems, sweep_systems
from sopo.training.identity import identity_of
from sopo.training.run_folder import RunFolder, held_out


def check_sweep(sweep: Sweep) -> None:
    """Reads every run's files, and refuses a folder that holds a run with other settings or contents."""
    hashes = cache(lambda source: load_dataset(source).hashes)
    for job in sweep.cold_starts + sweep.runs:
        identity = identity_of(job.config, hashes(job.config.data.source))
        if (job.folder / "run.json").exists():
            RunFolder(job.folder).check_resumable(job.config, identity)


def train_sweep(sweep: Sweep, out: Path, launcher: Sequence[str], jobs: int) -> list[str]:
    """Returns the names of the runs that failed."""

    def commands(todo: list[Job]) -> list[Command]:
        return [
            _train_command(job, out, launcher)
            for job in todo
            if not RunFolder(job.folder).is_finished(job.config)
        ]

    if failed := run_all(commands(sweep.cold_starts), jobs):
        raise SopoError(f"a cold start failed; see {failed[0].log}")
    return [command.name for command in run_all(commands(sweep.runs), jobs)]


def _train_command(job: Job, out: Path, launcher: Sequence[str]) -> Command:
    config, log = (job.folder.with_name(f"{job.folder.name}.{kind}") for kind in ("toml", "log"))
    write_config(config, job.config)
    words = [*train_words(launcher), str(config.resolve()), f"--out={job.folder}"]
    return Command(job.folder.relative_to(out).as_posix(), words, log)


def record_sweep(sweep: Sweep, out: Path, jobs: int) -> None:
    variants: dict[str, list[str]] = {}
    for job in sweep.runs:
        variants.setdefault(job.variant, []).append(job.folder.relative_to(out).as_posix())
    if len(sweep.cold_starts) == 1:
        variants.setdefault(
            sweep.cold_starts[0].variant, [sweep.cold_starts[0].folder.relative_to(out).as_posix()]
        )
    earlier = read_record(out / SWEEP_FILE) if (out / SWEEP_FILE).exists() else {"variants": {}}
    before, now = (
        {folder for each in v.values() for folder in each} for v in (earlier["variants"], variants)
    )
    if before - now:
        say(
            f"These runs are kept, but are no longer in the sweep's tables: {', '.join(sorted(before - now))}"
        )
    shared = jobs > 1 or earlier.get("shared_machine", False)
    write_record(
        out / SWEEP_FILE, {"baseline": sweep.baseline, "variants": variants, "shared_machine": shared}
    )


def tabulate(out: Path, failed: Sequence[str], jobs: int) -> list[Table]:
    lost = {out / name for name in failed}
    systems = [
        System(system.name, [m for m in system.members if m.run and m.run.path not in lost])
        for system in sweep_systems(out)
    ]
    systems = [system for system in systems if system.members]
    shared = read_record(out / SWEEP_FILE)["shared_machine"]
    if not systems:
        return []
    tables = [_scores(systems, "scores", "Scores")]
    if trained := rl_systems(systems):
        costs = cost_table(accounts(trained))
        warning = " The runs shared a machine, so their times are not those of a run alone." * shared
        tables.append(replace(costs, note=costs.note + warning))
    if len(trained) > 1 and all(
        run.read_config().checkpoint.keep_all_best for s in trained for run in s.runs
    ):
        for kind, name in MATCHED.items():
            if not (shared and kind == "device_hours") and (matched := _score_matches(trained, kind, jobs)):
                tables.append(
                    _scores(matched, f"matched-{name.lower()}", f"Scores at the {name} of {trained[0].name}")
                )
    return tables


def _scores(systems: list[System], name: str, title: str) -> Table:
    return score_table(compare([system.name for system in systems], read_systems(systems)), name, title)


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
            [Member(_folder(m)) if _is_own(m) else Member(_folder(m) / "predictions.jsonl") for m in each],
        )
        for name, each in found.items()
    ]


def _is_own(match: Match) -> bool:
    return match.model == match.run.model


def _folder(match: Match) -> Path:
    return match.run.path / "eval" / ("final" if _is_own(match) else f"step-{match.model_step:06}")


def _eval_command(match: Match) -> Command:
    config, rows = match.run.read_config(), match.run.path / "eval" / "rows.jsonl"
    parts = load_dataset(config.data.source).only(config.data.tasks).parts(config.data.validation_share)
    write_jsonl(rows, map(labelled_row, held_out(config, parts)))
    sampler = config.sampler
    words = [sys.executable, "-m", "sopo", "eval", f"--model={match.model}", f"--data={rows.resolve()}"]
    words += [f"--out={_folder(match)}", f"--precision={config.student.precision}"]
    words += [f"--concurrency={sampler.max_batch}", f"--cache-gb={sampler.cache_gb}"]
    if sampler.backend == "vllm":
        words += ["--sampler=vllm", f"--vllm-args={json.dumps(sampler.vllm_args)}"]
    return Command(str(_folder(match)), words, _folder(match).with_suffix(".log"))
