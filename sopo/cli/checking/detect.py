"""`sopo detect` reads logs, checks each row, writes what was asked for, and prints the flag rate."""

import argparse
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sopo.cli.checking.files import open_logs
from sopo.cli.checking.outputs import held_outputs, show_row, tell_bill, write_outputs
from sopo.cli.checking.threshold import add_threshold_flags, gather_good_rows, save_threshold
from sopo.cli.models import add_checking, check_options
from sopo.cli.options import add_allow_failed, add_count, is_tolerated, share
from sopo.cli.printing import describe_failures, show_result
from sopo.core.chat import Bill
from sopo.core.console import say
from sopo.core.detection import Detection
from sopo.core.errors import GateFailed, SopoError
from sopo.data.userfiles.columns import MAPPABLE
from sopo.detect.batch import Batch
from sopo.detect.checker import Checker
from sopo.detect.logs import BY_FILE, Item, Logs
from sopo.detect.plan import make_plan, plan_tables
from sopo.detect.rates.tables import rate_tables, threshold_table
from sopo.detect.rates.tally import Tally
from sopo.detect.results.checked import Checked
from sopo.detect.results.review import CLEAN_SHARE
from sopo.detect.results.sheet import lines_file
from sopo.models.served import Served

_EPILOG = """examples:
  sopo detect logs/ --out checked.csv --report review.html
  sopo detect logs/ --by created_at:week --by app --out checked.jsonl
  sopo detect good.jsonl --false-alarms 0.05 --save-detector ours.json
  sopo detect a.jsonl --model NAME --base-url URL --map 'context=docs[*].text' --dry-run
  sopo detect --context 'It opened in 1978.' --response 'It opened in 1987.'

exit codes:
  0  Every row was checked.
  1  Some rows could not be checked.
  2  A file, a model or a flag cannot be used.
  3  The rate is above --fail-above."""


def run(arguments: argparse.Namespace) -> None:
    if arguments.out == Path("-"):
        arguments.out = None
    bill = Bill() if arguments.base_url else None
    options = replace(check_options(arguments), bill=bill, served=Served())

    with held_outputs(arguments), TemporaryDirectory(prefix="sopo-") as scratch:
        logs = open_logs(arguments, options.limits, Path(scratch))
        checker = Checker(options)
        if arguments.dry_run:
            _show_plan(arguments, logs, checker)
        else:
            _check(arguments, logs, checker, Path(scratch))


def _check(arguments: argparse.Namespace, logs: Logs, checker: Checker, scratch: Path) -> None:
    # A single row is shown with its spans coloured, unless a program reads the output.
    is_for_people = bool(arguments.out) or arguments.response is not None or sys.stdout.isatty()
    shows_row = logs.total == 1 and is_for_people and not arguments.json
    if arguments.out:
        results_path = lines_file(arguments.out)
    elif shows_row or arguments.save_detector:
        results_path = scratch / "out.jsonl"
    else:
        results_path = None  # The lines go to standard output.
    writes_sheet = arguments.out and arguments.out != results_path
    keeps_rows = shows_row or writes_sheet or arguments.labels or arguments.report

    tally, checked = Tally(logs.by), Checked(logs)
    good_rows = gather_good_rows(arguments, logs, checker)

    def note(item: Item, detection: Detection) -> None:
        tally.add(item, detection)
        if keeps_rows:
            checked.add(item, detection)
        if good_rows:
            good_rows.add(item, detection)

    bill = checker.options.bill
    try:
        Batch(logs, checker, results_path).run(note)
    finally:
        tell_bill(bill)  # A run that is stopped has been billed too.

    write_outputs(arguments, checked, tally, checker.options.model)
    summary = tally.summary()
    result = asdict(summary) | {"billed": asdict(bill) if bill else None}
    tables = rate_tables(summary)
    if good_rows and is_tolerated(result, arguments.allow_failed):
        threshold = save_threshold(good_rows, checker, arguments.save_detector)
        result["threshold"] = asdict(threshold)
        tables.append(threshold_table(threshold, str(arguments.save_detector)))

    with redirect_stdout(sys.stdout if results_path else sys.stderr):
        if shows_row:
            item, detection = next(iter(checked))
            show_row(item, detection)
        else:
            show_result(result, tables, arguments.json)
    _raise_for_exit_code(arguments, tally)


def _show_plan(arguments: argparse.Namespace, logs: Logs, checker: Checker) -> None:
    results_path = lines_file(arguments.out) if arguments.out else None
    plan = make_plan(logs, Batch(logs, checker, results_path), checker)
    show_result(plan, plan_tables(plan), arguments.json)


def _raise_for_exit_code(arguments: argparse.Namespace, tally: Tally) -> None:
    """Raises an error if the rate is above `--fail-above`, or if more rows failed than may."""
    summary = tally.summary()
    faults = []
    if summary.failed:
        kinds = describe_failures(asdict(summary))
        faults.append(f"{summary.checked:,} rows checked, {summary.failed:,} failed{kinds}")
        faults += [f"  id {name}: {found.error}" for name, found in tally.failed]

    limit, rate = arguments.fail_above, summary.rate
    if limit is not None and rate is not None and rate > limit:
        raise GateFailed("\n".join([f"the rate is {rate:.4f}, above {limit:g}", *faults]))
    if not is_tolerated(asdict(summary), arguments.allow_failed):
        if arguments.save_detector:
            faults.append("No threshold was set. To set it from the other rows, pass --allow-failed.")
        raise SopoError("\n".join(faults))
    if faults:
        say("Within --allow-failed: " + "\n".join(faults))


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.epilog = _EPILOG
    _add_input_flags(parser)
    _add_result_flags(parser)
    add_threshold_flags(parser)
    add_checking(parser)


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="Check these JSONL, JSON, CSV, TSV, Parquet or xlsx files, or folders of them. "
        "A dash stands for standard input.",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Show how the rows are read and what checking them would take, and then stop.",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add_count(add, "--limit", "Check only the first N rows, or turns of chats.")
    add_count(add, "--sample", "Check only N rows, or turns of chats, which are drawn by --seed.")

    add = parser.add_argument_group("reading FILE").add_argument
    add(
        "--map",
        action="append",
        default=[],
        metavar="FIELD=COLUMN",
        help=f"Read a field from this column or JMESPath. The fields are {', '.join(MAPPABLE)}.",
    )
    add("--corpus", type=Path, metavar="PATH", help="Search these pages for each row that has no context.")
    add("--table", default="", metavar="NAME", help="Read the rows from this sheet or JSON key.")
    add(
        "--encoding",
        default="",
        metavar="NAME",
        help="Read text in this encoding. The default is UTF-8, or what a byte order mark says.",
    )

    add = parser.add_argument_group("one example, in place of FILE").add_argument
    add("--context", action="append", metavar="TEXT", help="Give a passage. Repeat the flag for each one.")
    add("--response", metavar="TEXT", help="Give the response to check.")
    add("--question", metavar="TEXT", help="Give the question that the response answers.")


def _add_result_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add(
        "--out",
        type=Path,
        help="Write the results to this .jsonl, .json, .csv or .parquet file, and not to standard output. "
        "Running the command again resumes it.",
    )
    add("--report", type=Path, metavar="FILE.html", help="Also write a page on which to correct the spans.")
    add(
        "--clean-share",
        type=share,
        default=CLEAN_SHARE,
        metavar="SHARE",
        help=f"Draw this share of that page's rows from the clean ones. The default is {CLEAN_SHARE}.",
    )
    add(
        "--labels",
        type=Path,
        metavar="FILE",
        help="Also write the verdicts as a labelled .jsonl file, or as a .json file for Label Studio.",
    )
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="Also give the rate for each value of this column, and test the differences. For a timestamp, "
        f"write COLUMN:day, COLUMN:week or COLUMN:month. "
        f"Write {BY_FILE} to group the rows by their file. You may repeat the flag.",
    )
    add("--fail-above", type=share, metavar="RATE", help="Exit with 3 if the rate, from 0 to 1, is higher.")
    add_allow_failed(add)
    add("--json", action="store_true", help="Print the summary as one JSON object.")
