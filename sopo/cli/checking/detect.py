"""`sopo detect`"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

from sopo.cli.models import add_checking, check_options
from sopo.cli.options import share
from sopo.cli.printing import show_tables
from sopo.core.console import printable
from sopo.core.detection import Detection, pieces
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
from sopo.core.files import Row, check_writable, reading, write_jsonl
from sopo.core.pages import check_page_name
from sopo.data.userfiles.columns import ALIASES
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, read_pairs
from sopo.detect.batch import Item, check_file
from sopo.detect.checker import Checker
from sopo.detect.report import write_report
from sopo.detect.tally import Tally, rate_table

_EPILOG = """examples:
  sopo detect logs.csv --model runs/demo/model --out checked.jsonl --report checked.html
  sopo detect logs.jsonl --model NAME --base-url URL --map 'context=docs[*].text' --by app
  sopo detect --model runs/demo/model --context 'It opened in 1978.' --response 'It opened in 1987.'

exit codes: 0 every row was checked, 1 some failed, 2 unusable input, 3 over --fail-above"""


class RateTooHigh(SopoError):
    exit_code = 3


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.epilog = _EPILOG
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="JSONL, JSON, CSV, TSV, Parquet or xlsx; - is standard input")
    add("--out", type=Path, metavar="OUT.jsonl", help="run again to resume; default: standard output")
    add("--report", type=Path, metavar="FILE.html", help="also write a page with the spans highlighted")
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also give the rate by it; may be repeated",
    )
    add("--fail-above", type=share, metavar="RATE", help="exit with 3 if the rate, from 0 to 1, is higher")
    add("--json", action="store_true", help="print the summary as one JSON object")
    add = parser.add_argument_group("reading FILE").add_argument
    add("--map", action="append", default=[], metavar="FIELD=COLUMN", help=f"for {', '.join(ALIASES)}")
    add("--table", default="", metavar="NAME", help="the sheet or JSON key that holds the rows")
    add("--encoding", default="", metavar="NAME", help="default: UTF-8, or else a guess")
    add = parser.add_argument_group("one example, in place of FILE").add_argument
    add("--context", action="append", metavar="TEXT", help="once for each passage")
    add("--response", metavar="TEXT")
    add("--question", metavar="TEXT")
    add_checking(parser)


def run(arguments: argparse.Namespace) -> None:
    arguments.out = None if arguments.out == Path("-") else arguments.out
    options, out, tally = check_options(arguments), arguments.out, Tally()
    mapping, by = read_pairs(arguments.map, list(ALIASES)), " / ".join(arguments.by)
    mapping |= {"by" + "+" * number: column for number, column in enumerate(filter(None, arguments.by))}
    with _input(arguments) as (path, name, scratch):
        _check_outputs(arguments, path)
        file = UserFile(
            path, FileOptions(mapping, arguments.table, arguments.encoding), options.limits, name=name
        )
        is_for_people = bool(out) or arguments.response is not None or sys.stdout.isatty()
        is_shown = file.count == 1 and is_for_people and not arguments.json
        out = out or (scratch / "out.jsonl" if is_shown else None)
        check_file(file, Checker(options), out, tally.add)
    summary = tally.summary()
    with redirect_stdout(sys.stdout if out else sys.stderr):
        if is_shown:
            _show(*(tally.first("hallucinated") + tally.first("clean") + tally.first("error"))[0])
        elif arguments.json:
            print(json.dumps(summary))
        else:
            show_tables([rate_table(summary, by)])
    if arguments.report:
        write_report(tally, arguments.report, name, options.model, by)
    _judge(summary, tally, arguments.fail_above)


@contextmanager
def _input(arguments: argparse.Namespace) -> Iterator[tuple[Path, str, Path]]:
    """A file that can be read more than once, its name in messages, and a temporary folder."""
    example = {name: getattr(arguments, name) for name in ("context", "response", "question")}
    is_example = any(value is not None for value in example.values())
    if is_example and arguments.file:
        raise InputError("--context, --response and --question take text; for FILE, use --map FIELD=COLUMN")
    if is_example and None in (arguments.context, arguments.response):
        raise InputError("one example needs both --context and --response")
    if not is_example and arguments.file is None and sys.stdin.isatty():
        raise InputError("give a FILE, or one example with --context and --response")
    with TemporaryDirectory(prefix="sopo-") as folder:
        scratch, path = Path(folder), Path(arguments.file or "-")
        copy = scratch / "input"
        if is_example:
            write_jsonl(copy, [example])
            yield copy, "the example", scratch
        elif path.is_file():
            yield path, str(path), scratch
        else:
            is_stdin = path == Path("-")
            with reading(path), copy.open("wb") as target:
                shutil.copyfileobj(sys.stdin.buffer if is_stdin else path.open("rb"), target)
            yield copy, "standard input" if is_stdin else str(path), scratch


def _check_outputs(arguments: argparse.Namespace, source: Path) -> None:
    if arguments.report:
        check_page_name(arguments.report)
    if arguments.out and arguments.out.suffix.lower() not in (".jsonl", ".ndjson", ".json", ""):
        raise InputError(f"{arguments.out}: the results are JSON Lines, so name the file .jsonl")
    for path in filter(None, (arguments.out, arguments.report)):
        if path.exists() and (not path.is_file() or path.samefile(source)):
            raise InputError(f"{path} is {'the input' if path.is_file() else 'not a plain file'}")
        check_writable(path)


def _show(item: Item, detection: Detection) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(detection.status, style="bold green" if detection.status == "clean" else "bold red")
    if isinstance(item.example, Example) and not detection.error:
        parts = pieces(item.example.response, detection)
        console.print(Text.assemble(*((printable(t), "bold red underline" if s else "") for t, s in parts)))
    for span in detection.spans:
        score = "" if span.score is None else f" (score {span.score:.2f})"
        console.print(printable(f"  {span.start}-{span.end}: {span.text}{score}"))
        if span.evidence:
            console.print(printable(f"    closest in the context: {span.evidence}"), style="dim")
    for quote in detection.unlocated:
        console.print(printable(f"  not in the response: {quote}"))
    if detection.reasoning:
        console.print("\n" + printable(detection.reasoning), style="dim")


def _judge(summary: Row, tally: Tally, most: float | None) -> None:
    faults = []
    if summary["failed"]:
        kinds = ", ".join(
            f"{count:,} {kind.replace('_', ' ')}" for kind, count in summary["failures"].items()
        )
        faults.append(f"{summary['checked']:,} rows checked, {summary['failed']:,} failed ({kinds})")
        faults += [f"  id {item.id}: {found.error}" for item, found in tally.first("error")[:3]]
    if most is not None and (summary["rate"] or 0) > most:
        raise RateTooHigh("\n".join([f"the rate is {summary['rate']:.4f}, above {most:g}", *faults]))
    if faults:
        raise SopoError("\n".join(faults))
