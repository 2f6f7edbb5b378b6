"""`sopo compare` and `sopo report`"""

import argparse
from pathlib import Path

from sopo.cli.options import add_allow_failed, add_count, add_data, add_level, is_tolerated
from sopo.cli.printing import show_result
from sopo.core.errors import GateFailed, InputError, SopoError
from sopo.core.table import export, percent
from sopo.eval.bootstrap import DRAWS
from sopo.eval.primary import METRICS

_SYSTEMS = (
    "a predictions file, the folder of a run, an evaluation, a variant or a sweep, "
    "or a baseline: flag-everything or word-overlap"
)
_EXPORT = "also write the tables as Markdown, CSV and LaTeX, and any figures as SVG and PDF"


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=compare)
    add = parser.add_argument
    add("systems", nargs="+", metavar="[NAME=]SYSTEM", help=_SYSTEMS)
    source = "default: what the first folder was scored on"
    add_data(parser, "the first folder's, or test", required=False, help=source)
    parser.set_defaults(split=None)
    add("--metric", choices=METRICS, help="default: the data's own")
    add("--unit", choices=("source", "example"), default="source", help="to resample; default: source")
    add_count(add, "--draws", "of the bootstrap", DRAWS)
    add("--hard", metavar="SYSTEM", help="use only the rows that every run of this system fails")
    add("--partial", action="store_true", help="use the rows that all systems have")
    add_level(add)
    add("--export", type=Path, metavar="DIR", help=_EXPORT)
    add("--json", action="store_true", help="print one JSON object, with fractions")
    unlabelled = "without labels: two results of `sopo detect`, the old one first"
    add = parser.add_argument_group(unlabelled).add_argument
    add("--fail-on-rise", action="store_true", help="exit with 3 if the rate rose by more than chance")
    add_allow_failed(add)


def define_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=report)
    add = parser.add_argument
    add("systems", nargs="+", metavar="[NAME=]RUN", help="the folder of a run, a variant or a sweep")
    add("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")
    add("--data", metavar="SOURCE", help="if the runs' data has moved")
    add("--export", type=Path, metavar="DIR", help=_EXPORT)


def compare(arguments: argparse.Namespace) -> None:
    from sopo.experiments import comparison
    from sopo.experiments.accounts import accounts, cost_table
    from sopo.experiments.levels import level_costs, level_table, own_level
    from sopo.experiments.systems import find_systems, read_systems

    systems, hard = find_systems(arguments.systems), find_systems([arguments.hard] if arguments.hard else [])
    files = {
        each.name: each.members[0].path for each in systems if each.members and each.members[0].path.is_file()
    }
    if len(files) == len(systems) == 2 and not arguments.data:
        if several := [each.name for each in systems if len(each.members) > 1]:
            raise InputError(f"{several[0]} stands for several files; without --data, compare two at a time")
        _compare_rates(files, arguments)
        return
    if arguments.fail_on_rise or arguments.allow_failed:
        raise InputError("--fail-on-rise and --allow-failed take two files from `sopo detect`, and no --data")
    if len(hard) > 1:
        raise InputError("--hard takes one system, not a sweep")
    scored = read_systems(systems + hard, arguments.data, arguments.split, arguments.tasks, arguments.partial)
    scored = comparison.hard_rows(scored) if hard else scored
    result = comparison.compare(systems, scored, arguments.metric, arguments.unit, arguments.draws)
    costs = accounts(systems)
    tables = [comparison.score_table(result), *([cost_table(costs)] if costs else [])]
    level = arguments.level or own_level(systems)
    arrivals = level_costs(systems, level) if level else []
    if arguments.level and not arrivals:
        raise InputError("--level reads the validations of finished runs, and these systems have none")
    if arrivals:
        tables.append(level_table(arrivals))
    if arguments.export:
        export(tables, arguments.export)
    if arguments.export and level:
        from sopo.experiments.figures import export_levels  # matplotlib is slow to import

        export_levels(systems, level, arguments.export)
    show_result(result | {"costs": costs, "levels": arrivals}, tables, arguments.json)


def _compare_rates(files: dict[str, Path], arguments: argparse.Namespace) -> None:
    from sopo.detect.rates.paired import change_table, compare_rates
    from sopo.detect.rates.verdicts import detector_changes, read_result

    for flag in ("metric", "split", "tasks", "hard", "partial", "level"):
        if getattr(arguments, flag):
            raise InputError(f"--{flag} needs labels; pass --data")
    if arguments.unit != "source":
        raise InputError("--unit needs labels; pass --data")
    (old_name, new_name), (old, new) = files, map(read_result, files.values())
    changes = detector_changes(old, new)
    result = compare_rates(old.verdicts, new.verdicts)
    result |= {"same_detector": not changes, "detector_changes": changes}
    table = change_table(list(files), result)
    if arguments.fail_on_rise:
        again = "run its `sopo detect` again, which keeps its verdicts"
        if not new.is_recorded:
            raise InputError(f"{new_name} is from an earlier release, and does not say it is whole; {again}")
        if old.hides_claims:
            raise InputError(f"{old_name} is from a release that did not rate empty retrieval; {again}")
    if arguments.export:
        export([table], arguments.export)
    show_result(result, [table], arguments.json)
    if not arguments.fail_on_rise:
        return
    if changes:
        raise SopoError(
            f"the files are from different detectors or settings ({'; '.join(changes)}); "
            "check both with the same ones"
        )
    rates = " to ".join(percent(result[side]["rate"]) for side in ("old", "new"))
    if result["change"] == "rose":
        raise GateFailed(f"the rate rose from {rates}% (p = {result['difference']['p']:.4f})")
    if result["change"] == "unknown":
        raise SopoError(f"the rate went from {rates}%, in contexts that are too few to tell that from chance")
    for name, summary in zip(files, (result["old"], result["new"]), strict=True):
        if not is_tolerated(summary, arguments.allow_failed):
            raise SopoError(
                f"{name}: {summary['failed']:,} of {summary['rows']:,} rows failed; see --allow-failed"
            )


def report(arguments: argparse.Namespace) -> None:
    from sopo.experiments.report.page import write_report
    from sopo.experiments.systems import find_systems

    write_report(find_systems(arguments.systems), arguments.out, arguments.export, arguments.data)
    print(f"Report: {arguments.out}")
