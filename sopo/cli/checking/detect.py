"""`sopo detect`"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, replace
from itertools import cycle, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

from sopo.cli.checking.files import open_logs
from sopo.cli.checking.outputs import held_outputs
from sopo.cli.models import add_checking, check_options
from sopo.cli.options import add_allow_failed, add_count, is_tolerated, share
from sopo.cli.printing import describe_failures, show_result
from sopo.core.chat import Bill
from sopo.core.console import printable, say
from sopo.core.detection import Detection
from sopo.core.errors import GateFailed, SopoError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.data.userfiles.columns import ALIASES
from sopo.detect.batch import Batch
from sopo.detect.checker import Checker
from sopo.detect.logs import BY_FILE, Item, Logs
from sopo.detect.plan import make_plan, plan_tables
from sopo.detect.rates.tally import Tally, rate_tables
from sopo.detect.results.checked import Checked
from sopo.detect.results.labels import write_labels
from sopo.detect.results.review import CLEAN_SHARE, write_review
from sopo.detect.results.sheet import lines_file, write_sheet
from sopo.models.served import Served

_EPILOG = """examples:
  sopo detect logs/ --model runs/demo/model --out checked.csv --report review.html
  sopo detect a.jsonl b.jsonl --model NAME --base-url URL --map 'context=docs[*].text' --by app --dry-run
  sopo detect --model runs/demo/model --context 'It opened in 1978.' --response 'It opened in 1987.'

exit codes: 0 every row was checked, 1 some failed, 2 unusable input, 3 over --fail-above"""


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.epilog = _EPILOG
    add = parser.add_argument
    formats = "JSONL, JSON, CSV, TSV, Parquet or xlsx, or a folder of them; - is standard input"
    add("files", nargs="*", metavar="FILE", help=formats)
    add("--dry-run", action="store_true", help="show how the rows are read and what the job takes, and stop")
    part = parser.add_mutually_exclusive_group().add_argument
    add_count(part, "--limit", "only the first N rows")
    add_count(part, "--sample", "only N rows, drawn by --seed")
    add = parser.add_argument_group("results").add_argument
    add("--out", type=Path, help=".jsonl, .json, .csv or .parquet; rerun to resume; default: standard output")
    add("--report", type=Path, metavar="FILE.html", help="also write a page on which to correct the spans")
    clean = f"of that page's rows that were not flagged; default: {CLEAN_SHARE}"
    add("--clean-share", type=share, default=CLEAN_SHARE, metavar="SHARE", help=clean)
    add("--labels", type=Path, metavar="FILE", help="also write a labelled .jsonl, or .json for Label Studio")
    by = f"also give and test the rates by it, or by {BY_FILE}; may be repeated"
    add("--by", action="append", default=[], metavar="COLUMN", help=by)
    add("--fail-above", type=share, metavar="RATE", help="exit with 3 if the rate, from 0 to 1, is higher")
    add_allow_failed(add)
    add("--json", action="store_true", help="print the summary as one JSON object")
    add = parser.add_argument_group("reading FILE").add_argument
    add("--map", action="append", default=[], metavar="FIELD=COLUMN", help=f"for {', '.join(ALIASES)}")
    add("--corpus", type=Path, metavar="PATH", help="pages to search for the rows that have no context")
    add("--table", default="", metavar="NAME", help="the sheet or JSON key that holds the rows")
    add("--encoding", default="", metavar="NAME", help="default: UTF-8, or else a guess")
    add = parser.add_argument_group("one example, in place of FILE").add_argument
    add("--context", action="append", metavar="TEXT", help="once for each passage")
    add("--response", metavar="TEXT")
    add("--question", metavar="TEXT")
    add_checking(parser)


def run(arguments: argparse.Namespace) -> None:
    arguments.out = None if arguments.out == Path("-") else arguments.out
    options = replace(check_options(arguments), bill=Bill() if arguments.base_url else None, served=Served())
    with held_outputs(arguments), TemporaryDirectory(prefix="sopo-") as scratch:
        logs, checker = open_logs(arguments, options.limits, Path(scratch)), Checker(options)
        if not arguments.dry_run:
            _check(arguments, logs, checker, Path(scratch))
            return
        plan = make_plan(logs, Batch(logs, checker, arguments.out and lines_file(arguments.out)), checker)
    show_result(plan, plan_tables(plan), arguments.json)


def _check(arguments: argparse.Namespace, logs: Logs, checker: Checker, scratch: Path) -> None:
    is_for_people = bool(arguments.out) or arguments.response is not None or sys.stdout.isatty()
    is_shown = logs.total == 1 and is_for_people and not arguments.json
    lines = lines_file(arguments.out) if arguments.out else scratch / "out.jsonl" if is_shown else None
    sheet = arguments.out if arguments.out != lines else None
    tally, checked = Tally(logs.by), Checked(logs)
    model, bill = checker.options.model, checker.options.bill

    def note(item: Item, detection: Detection) -> None:
        tally.add(item, detection)
        if is_shown or sheet or arguments.labels or arguments.report:
            checked.add(item, detection)

    with _telling(bill):
        Batch(logs, checker, lines).run(note)
    summary = tally.summary() | {"billed": asdict(bill) if bill else None}
    if sheet:
        write_sheet(checked, sheet)
    if arguments.labels:
        count = write_labels(checked, arguments.labels, model)
        left = f"; {len(logs) - count:,} failed or have no span to show for their flag" * (count < len(logs))
        say(f"{arguments.labels} has {count:,} rows, labelled by the model{left}")
    if arguments.report:
        name = logs.files[0].name + f" and {len(logs.files) - 1:,} more" * (len(logs.files) > 1)
        write_review(checked, tally, arguments.report, f"{name}, by {model}", arguments.clean_share)
    with redirect_stdout(sys.stdout if lines else sys.stderr):
        if is_shown:
            _show(*next(iter(checked)))
        else:
            show_result(summary, rate_tables(summary), arguments.json)
    _judge(summary, tally, arguments.fail_above, arguments.allow_failed)


@contextmanager
def _telling(bill: Bill | None) -> Iterator[None]:
    """A run that is stopped has been billed too."""
    try:
        yield
    finally:
        if bill and bill.replies:
            unknown = f"; {bill.replies_without_usage:,} gave no count" * bool(bill.replies_without_usage)
            say(
                f"The endpoint billed {bill.prompt_tokens:,} prompt and {bill.completion_tokens:,} "
                f"completion tokens for {bill.replies:,} replies{unknown}"
            )


def _show(item: Item, detection: Detection) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(detection.status, style="bold green" if detection.status == "clean" else "bold red")
    if isinstance(item.example, Example) and not detection.error:
        cuts = [0, *(end for span in detection.spans for end in (span.start, span.end)), None]
        parts = (printable(item.example.response[start:end]) for start, end in pairwise(cuts))
        console.print(Text.assemble(*zip(parts, cycle(["", "bold red underline"]))))
    for span in detection.spans:
        score = "" if span.score is None else f" (score {span.score:.2f})"
        console.print(printable(f"  {span.start}-{span.end}: {span.text}{score}"))
        if span.evidence:
            console.print(printable(f"    closest in the context: {span.evidence}"), style="dim")
    for quote in detection.unlocated:
        console.print(printable(f"  not in the response: {quote}"))
    if detection.reasoning:
        console.print("\n" + printable(detection.reasoning), style="dim")


def _judge(summary: JsonObject, tally: Tally, most: float | None, allowed: float) -> None:
    faults = []
    if summary["failed"]:
        kinds = describe_failures(summary)
        faults.append(f"{summary['checked']:,} rows checked, {summary['failed']:,} failed{kinds}")
        faults += [f"  id {name}: {found.error}" for name, found in tally.failed[:3]]
    if most is not None and (summary["rate"] or 0) > most:
        raise GateFailed("\n".join([f"the rate is {summary['rate']:.4f}, above {most:g}", *faults]))
    if not is_tolerated(summary, allowed):
        raise SopoError("\n".join(faults))
    if faults:
        say("Within --allow-failed: " + "\n".join(faults))
