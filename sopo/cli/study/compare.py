"""`sopo compare` compares systems or flag rates, and `sopo report` writes a page about runs."""

import argparse
from dataclasses import asdict
from pathlib import Path

from sopo.cli.options import add_allow_failed, add_count, add_data, add_level, is_tolerated
from sopo.cli.printing import show_result
from sopo.core.errors import GateFailed, InputError, SopoError
from sopo.core.table import export, percent
from sopo.detect.rates.paired import RateChange, compare_rates
from sopo.detect.rates.tables import change_tables
from sopo.detect.rates.verdicts import Result, detector_changes, read_result
from sopo.eval.bootstrap import DRAWS
from sopo.eval.primary import METRICS
from sopo.experiments.systems import System, find_systems, read_systems

_EXPORT = "Also write the tables here as Markdown, CSV and LaTeX, and any figures as SVG and PDF."
_FLAGS_THAT_NEED_LABELS = ("metric", "split", "tasks", "hard", "partial", "paired", "level")


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=compare)
    add = parser.add_argument
    add(
        "systems",
        nargs="+",
        metavar="[NAME=]SYSTEM",
        help="Each is compared with the first. A system is a file of predictions; the folder of a run, an "
        "evaluation, a variant or a sweep; or one of the baselines flag-everything and word-overlap.",
    )
    source = "Score on this labelled data. The default is what the first folder was scored on."
    add_data(parser, "the first folder's, or test", required=False, help=source)
    parser.set_defaults(split=None)
    add("--metric", choices=METRICS, help="Compare by this metric. The default is the data's own.")
    add(
        "--unit",
        choices=("source", "example"),
        default="source",
        help="Resample whole contexts (source, the default) or single rows (example).",
    )
    add_count(add, "--draws", "Resample this many times.", DRAWS)
    add("--hard", metavar="SYSTEM", help="Use only the rows that every run of this system fails.")
    add("--partial", action="store_true", help="Use only the rows that all the systems have.")
    add(
        "--paired",
        action="store_true",
        help="If systems have several runs, pair those in the order of their names. Use it for files of "
        "predictions whose runs shared their seeds and cold starts.",
    )
    add_level(add)
    add("--export", type=Path, metavar="DIR", help=_EXPORT)
    add("--json", action="store_true", help="Print one JSON object, with fractions in place of percentages.")

    add = parser.add_argument_group(
        "the release gate",
        "Without --data, the flag rates of two results of `sopo detect` are compared, the old one first.",
    ).add_argument
    add("--fail-on-rise", action="store_true", help="Exit with 3 if the rate rose by more than chance.")
    add_allow_failed(add)


def define_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=report)
    add = parser.add_argument
    add("systems", nargs="+", metavar="[NAME=]RUN", help="Give the folder of a run, a variant or a sweep.")
    add(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="Write the page to this file. The default is report.html.",
    )
    add("--data", metavar="SOURCE", help="Read the runs' data from here, if it has moved.")
    add(
        "--step",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="Show the dialogues of this RL step, in place of a sample of steps. It may be repeated.",
    )
    add("--export", type=Path, metavar="DIR", help=_EXPORT)


def report(arguments: argparse.Namespace) -> None:
    from sopo.experiments.report.page import write_report

    systems = find_systems(arguments.systems)
    write_report(systems, arguments.out, arguments.export, arguments.data, arguments.step)
    print(f"Report: {arguments.out}")


def compare(arguments: argparse.Namespace) -> None:
    """Compares two results by their flag rates if there are no labels, and else systems by their scores."""
    systems = find_systems(arguments.systems)
    are_files = all(system.members and system.members[0].path.is_file() for system in systems)
    if len(systems) == 2 and are_files and not arguments.data:
        _compare_rates(systems, arguments)
    else:
        _compare_scores(systems, arguments)


def _compare_scores(systems: list[System], arguments: argparse.Namespace) -> None:
    from sopo.experiments import comparison
    from sopo.experiments.accounts import accounts, cost_table
    from sopo.experiments.levels import level_costs, level_table, own_level

    if arguments.fail_on_rise or arguments.allow_failed:
        raise InputError("--fail-on-rise and --allow-failed take two files from `sopo detect`, and no --data")
    hard = find_systems([arguments.hard]) if arguments.hard else []
    if len(hard) > 1:
        raise InputError("--hard takes one system, not a sweep")

    scored = read_systems(systems + hard, arguments.data, arguments.split, arguments.tasks, arguments.partial)
    if hard:
        scored = comparison.hard_rows(scored)
    result = comparison.compare(
        systems, scored, arguments.metric, arguments.unit, arguments.draws, arguments.paired
    )
    tables = [comparison.score_table(result)]

    costs = accounts(systems)
    if costs:
        tables.append(cost_table(costs))

    level = arguments.level or own_level(systems)
    arrivals = level_costs(systems, level) if level else []
    if arrivals:
        tables.append(level_table(arrivals))
    elif arguments.level:
        raise InputError("--level reads the validations of finished runs, and these systems have none")

    if arguments.export:
        export(tables, arguments.export)
    if arguments.export and level:
        from sopo.experiments.figures import export_levels  # matplotlib is slow to import

        export_levels(systems, level, arguments.export)
    show_result({**result, "costs": costs, "levels": arrivals}, tables, arguments.json)


def _compare_rates(systems: list[System], arguments: argparse.Namespace) -> None:
    for system in systems:
        if len(system.members) > 1:
            raise InputError(f"{system.name} stands for several files; without --data, compare two at a time")
    for flag in _FLAGS_THAT_NEED_LABELS:
        if getattr(arguments, flag):
            raise InputError(f"--{flag} needs labels; pass --data")
    if arguments.unit != "source":
        raise InputError("--unit needs labels; pass --data")

    names = [system.name for system in systems]
    old, new = [read_result(system.members[0].path) for system in systems]
    if arguments.fail_on_rise:
        _check_fit_for_gate(names, old, new)

    changes = detector_changes(old, new)
    result = compare_rates(old.verdicts, new.verdicts)
    tables = change_tables(names, result, changes)
    if arguments.export:
        export(tables, arguments.export)
    as_json = asdict(result) | {"same_detector": not changes, "detector_changes": changes}
    show_result(as_json, tables, arguments.json)

    if arguments.fail_on_rise:
        _gate(names, result, changes, arguments.allow_failed)


def _check_fit_for_gate(names: list[str], old: Result, new: Result) -> None:
    """Refuses an earlier release's result where it lacks something that the gate depends on."""
    old_name, new_name = names
    advice = "run its `sopo detect` again, which keeps its verdicts"
    if not new.is_recorded:
        raise InputError(f"{new_name} is from an earlier release, and does not say it is whole; {advice}")
    if old.hides_claims:
        raise InputError(f"{old_name} is from a release that did not rate empty retrieval; {advice}")


def _gate(names: list[str], result: RateChange, changes: list[str], allowed_to_fail: float) -> None:
    """Raises an error if the rate rose, or if the two results cannot show that it did not."""
    if changes:
        raise SopoError(
            f"the files are from different detectors or settings ({'; '.join(changes)}); "
            "check both with the same ones"
        )
    rates = f"from {percent(result.old.rate)} to {percent(result.new.rate)}%"
    if result.change == "rose":
        raise GateFailed(f"the rate rose {rates} (p = {result.difference.p:.4f})")
    if result.change == "unknown":
        raise SopoError(f"the rate went {rates}, in contexts that are too few to tell that from chance")
    for name, rate in zip(names, (result.old, result.new), strict=True):
        if not is_tolerated(asdict(rate), allowed_to_fail):
            raise SopoError(f"{name}: {rate.failed:,} of {rate.rows:,} rows failed; see --allow-failed")
