"""Trains a sweep's runs, and records which they are."""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from sopo.config_files import write_config
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.files import read_record, write_record
from sopo.data.sources import load_dataset
from sopo.experiments.launcher import Command, run_all
from sopo.experiments.sweep import Sweep, SweepRun
from sopo.experiments.systems import SWEEP_FILE
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import identity_of


def check_sweep(sweep: Sweep) -> None:
    """Reads every run's files, and refuses a folder that holds a run with other settings or contents."""
    data_identity = cache(lambda source, tasks: load_dataset(source).only(tasks).identity)
    for job in sweep.cold_starts + sweep.runs:
        identity = identity_of(job.config, data_identity(job.config.data.source, job.config.data.tasks))
        if (job.folder / "run.json").exists():
            RunFolder(job.folder).check_resumable(job.config, identity)


def train_sweep(sweep: Sweep, out: Path, launcher: Sequence[str], jobs: int) -> list[str]:
    """Trains the unfinished cold starts and then the unfinished runs. Returns the failed runs' names."""

    def commands(pending: list[SweepRun]) -> list[Command]:
        return [
            _train_command(job, out, launcher)
            for job in pending
            if not RunFolder(job.folder).is_finished(job.config.train)
        ]

    if failed := run_all(commands(sweep.cold_starts), jobs):
        raise SopoError(f"a cold start failed; see {failed[0].log}")
    return [command.name for command in run_all(commands(sweep.runs), jobs)]


def _train_command(job: SweepRun, out: Path, launcher: Sequence[str]) -> Command:
    """Writes a run's config beside its folder, and returns the command that trains it."""
    config = job.folder.with_name(f"{job.folder.name}.toml")
    log = job.folder.with_name(f"{job.folder.name}.log")
    write_config(config, job.config)
    script = Path(__file__).parents[1] / "train.py"
    words = [*(launcher or [sys.executable]), str(script), str(config.resolve()), f"--out={job.folder}"]
    return Command(job.folder.relative_to(out).as_posix(), words, log)


def record_sweep(sweep: Sweep, out: Path, jobs: int) -> None:
    """Writes the sweep's record, from which tables and reports learn the runs of each variant."""
    variants: dict[str, list[str]] = {}
    shared_start = sweep.cold_starts if len(sweep.cold_starts) == 1 else []
    for job in sweep.runs + shared_start:
        variants.setdefault(job.variant, []).append(job.folder.relative_to(out).as_posix())
    earlier = read_record(out / SWEEP_FILE) if (out / SWEEP_FILE).exists() else {"variants": {}}
    dropped = set(chain(*earlier["variants"].values())) - set(chain(*variants.values()))
    if dropped:
        say(f"These runs are kept, but are no longer in the tables: {', '.join(sorted(dropped))}")
    shared = jobs > 1 or earlier.get("shared_machine", False)
    record = {"baseline": sweep.baseline, "variants": variants, "shared_machine": shared}
    write_record(out / SWEEP_FILE, record)
