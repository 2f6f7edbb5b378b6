"""`sopo audit`"""

import argparse
from pathlib import Path

from sopo.cli.options import names
from sopo.cli.printing import show_result
from sopo.core.console import printable
from sopo.core.errors import InputError
from sopo.core.files import write_text
from sopo.core.table import Table, export
from sopo.experiments.audit.figures import audit, save
from sopo.experiments.audit.plain_table import read_references, read_table
from sopo.experiments.audit.replay import Replay, replay, sample_disputed
from sopo.experiments.audit.tables import audit_tables, warnings
from sopo.experiments.audit.verdicts import Verdicts
from sopo.experiments.audit.verifiers import VERIFIERS
from sopo.experiments.systems import find_systems


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "path",
        type=Path,
        metavar="RUN",
        help="Audit this folder of a run, a variant or a sweep, or this table of another trainer's verdicts.",
    )
    add(
        "--labels",
        type=Path,
        metavar="FILE",
        help="Score the verifiers against this file, which gives rollouts an `id` and a `reference` verdict.",
    )
    add(
        "--verifiers",
        type=names,
        default=(),
        metavar="A,B",
        help="Take these columns of a table as its verifiers. The default is all that hold 0 and 1.",
    )
    add(
        "--export",
        type=Path,
        metavar="DIR",
        help="Also write the tables, the verdicts and a sample of rollouts to label into this folder.",
    )
    add("--json", action="store_true", help="Print one JSON object, with fractions instead of percentages.")


def run(arguments: argparse.Namespace) -> None:
    path = arguments.path
    if path.is_dir() and arguments.verifiers:
        raise InputError(f"--verifiers names a table's columns; a run has {', '.join(VERIFIERS)}")
    replays = _replay_all(path) if path.is_dir() else {}
    rollouts = [rollout for each in replays.values() for rollout in each.verdicts.rollouts]
    verdicts = Verdicts(VERIFIERS, rollouts) if replays else read_table(path, arguments.verifiers)
    if arguments.labels:
        verdicts.references = read_references(arguments.labels, verdicts)
    result = audit(verdicts, [each.drift for each in replays.values()])
    for folder, each in replays.items():
        save(result if len(replays) == 1 else audit(each.verdicts, [each.drift]), folder)
    if arguments.export:
        export(audit_tables(result), arguments.export)
        _export_rollouts(verdicts, list(replays.values()), arguments.export)
    show_result(result, audit_tables(result), arguments.json)
    if replays and not arguments.json:
        found = warnings(result["drift"])
        print()
        for warning in found:
            print(printable(f"Warning: {warning}"))
        if not found:
            print("None of these signs of reward hacking was found.")


def _replay_all(path: Path) -> dict[Path, Replay]:
    runs = [run for system in find_systems([str(path)]) for run in system.runs if run.rollout_steps()]
    if not runs:
        raise InputError(f"{path} holds no run with rollouts")
    replays = {}
    for each in runs:
        id_prefix = "" if each.path == path else f"{each.path.relative_to(path)}/"
        replays[each.path] = replay(each, id_prefix)
    return replays


def _export_rollouts(verdicts: Verdicts, replays: list[Replay], folder: Path) -> None:
    rows = [[r.id, r.group, r.form, *(str(int(passed)) for passed in r.verdicts)] for r in verdicts.rollouts]
    header = ["id", "group", "form", *verdicts.verifiers]
    write_text(folder / "verdicts.csv", Table("", "", header, rows).csv())
    if replays and not (folder / "to-label.csv").exists():  # it may hold someone's work by now
        rows = [[*row, ""] for row in sample_disputed([row for each in replays for row in each.disputed])]
        header = ["id", "response", "gold", "answer", "reference"]
        write_text(folder / "to-label.csv", "\ufeff" + Table("", "", header, rows).csv())
