"""`sopo ablate`"""

import argparse
import shlex
import shutil
from pathlib import Path

from sopo.cli.options import add_count, add_level, names
from sopo.cli.printing import show_tables
from sopo.cli.settings import take_settings
from sopo.core.errors import InputError, SopoError
from sopo.core.files import lock_folder, remove_folder
from sopo.core.signals import deferred_signals
from sopo.core.table import export


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add = parser.add_argument
    add("sweep", help="The sweep is a TOML file, or the name of one in configs/ablations.")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="Write the runs and tables here. The default is runs/SWEEP. The same folder resumes the sweep.",
    )
    add("--config", help="Vary this config instead of the one that the sweep names.")
    add("--seeds", type=_seeds, help="Train with these seeds, separated by commas, instead of the sweep's.")
    add("--styles", type=Path, metavar="DIR", help="Make a variant of each teacher prompt in this folder.")
    add(
        "--launcher",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help='Start each run with this command, such as "deepspeed --num_gpus 8".',
    )
    add_count(add, "--jobs", "Train this many runs at once.", 1)
    add_level(add)
    add(
        "--dry-run",
        action="store_true",
        help="Check every variant's config and list the runs, but train none.",
    )


def _seeds(text: str) -> list[int]:
    try:
        return [int(seed) for seed in names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError("expected whole numbers, separated by commas") from None


def run(arguments: argparse.Namespace) -> None:
    from sopo.experiments import ablate
    from sopo.experiments.figures import export_levels
    from sopo.experiments.levels import own_level
    from sopo.experiments.sweep import read_sweep
    from sopo.experiments.sweep_tables import finished_systems, tabulate

    out = arguments.out or Path("runs") / Path(arguments.sweep).stem
    sweep = read_sweep(
        arguments.sweep, out, arguments.overrides, arguments.config, arguments.seeds, arguments.styles
    )
    if arguments.dry_run:
        ablate.check_sweep(sweep)
        print("\n".join(str(job.folder) for job in sweep.cold_starts + sweep.runs))
        return
    if arguments.launcher and not shutil.which(arguments.launcher[0]):
        raise InputError(f"--launcher: there is no program {arguments.launcher[0]}")
    if arguments.jobs > 1 and (arguments.launcher or any(job.config.sampler.urls for job in sweep.runs)):
        raise InputError("runs cannot share a launcher's port or vLLM servers; leave out --jobs")
    with lock_folder(out), deferred_signals():
        ablate.check_sweep(sweep)
        ablate.record_sweep(sweep, out, arguments.jobs)
        failed = ablate.train_sweep(sweep, out, arguments.launcher, arguments.jobs)
        systems = finished_systems(out, failed)
        level = arguments.level or own_level(systems)
        tables = tabulate(out, systems, arguments.jobs, level)
        remove_folder(out / "tables")
        export(tables, out / "tables")
        if level:
            export_levels(systems, level, out / "tables")
    show_tables(tables)
    if failed:
        raise SopoError(
            f"the tables lack these runs, which failed: {', '.join(failed)}. The same command resumes"
        )
    print(f"The tables are in {out / 'tables'}, as Markdown, CSV and LaTeX.")
    print(f"To see the curves and dialogues, run: sopo report {out}")
