"""What `sopo detect` writes and shows, besides its result lines and its rates."""

import argparse
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from sopo.core.chat import Bill
from sopo.core.console import printable, say
from sopo.core.detection import DetectedSpan, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import check_writable, reading
from sopo.core.pages import check_page_name
from sopo.core.span_kinds import KIND_IN_WORDS
from sopo.detect.batch import has_begun
from sopo.detect.logs import Item
from sopo.detect.rates.tally import Tally
from sopo.detect.results.checked import Checked
from sopo.detect.results.labels import write_labels
from sopo.detect.results.review import write_review
from sopo.detect.results.seal import check_unedited
from sopo.detect.results.sheet import SHEETS, lines_file, write_sheet
from sopo.models.saved import read_saved


def output_paths(arguments: argparse.Namespace) -> list[Path]:
    """Lists every file that the command will write."""
    paths = [arguments.out, arguments.report, arguments.labels, arguments.save_detector]
    if _is_sheet(arguments.out):
        paths.insert(1, lines_file(arguments.out))
    return [path for path in paths if path]


@contextmanager
def held_outputs(arguments: argparse.Namespace) -> Iterator[None]:
    """Locks the outputs, and refuses any that cannot be written or must not be replaced."""
    paths = output_paths(arguments)
    _check_names(arguments)
    _check_distinct(arguments, paths)
    with ExitStack() as locks:
        for path in paths:
            if has_begun(path) or not arguments.dry_run:
                locks.enter_context(_locked(path))
        if _is_sheet(arguments.out):
            check_unedited(arguments.out)
        if arguments.labels:
            check_unedited(arguments.labels)
        if arguments.save_detector and arguments.save_detector.exists():
            read_saved(arguments.save_detector)  # It refuses a file of any other kind.
        if not arguments.dry_run:
            for path in paths:
                check_writable(path)
        yield


def write_outputs(arguments: argparse.Namespace, checked: Checked, tally: Tally, model: str) -> None:
    """Writes whichever of the sheet, the labels and the review page were asked for."""
    logs = checked.logs
    if _is_sheet(arguments.out):
        write_sheet(checked, arguments.out)
    if arguments.labels:
        count = write_labels(checked, arguments.labels, model)
        message = f"{arguments.labels} has {count:,} rows, labelled by the model"
        if count < len(logs):
            message += f"; {len(logs) - count:,} failed or have no span to show for their flag"
        say(message)
    if arguments.report:
        name = logs.files[0].name
        if len(logs.files) > 1:
            name += f" and {len(logs.files) - 1:,} more"
        write_review(checked, tally, arguments.report, f"{name}, by {model}", arguments.clean_share)


def tell_bill(bill: Bill | None) -> None:
    if bill is None or not bill.replies:
        return
    message = (
        f"The endpoint billed {bill.prompt_tokens:,} prompt and {bill.completion_tokens:,} "
        f"completion tokens for {bill.replies:,} replies"
    )
    if bill.replies_without_usage:
        message += f"; {bill.replies_without_usage:,} gave no count"
    say(message)


def show_row(item: Item, detection: Detection) -> None:
    """Prints one verdict for a person to read: the response with its spans coloured, and their evidence."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(detection.status, style="bold green" if detection.status == "clean" else "bold red")
    if isinstance(item.example, Example) and not detection.error:
        console.print(_coloured(item.example.response, detection))
    for span in detection.spans:
        console.print(printable(f"  {span.start}-{span.end}: {span.text}{_remark(span)}"))
        if span.evidence:
            console.print(printable(f"    closest in the context: {span.evidence}"), style="dim")
    for quote in detection.unlocated:
        console.print(printable(f"  not in the response: {quote}"))
    if detection.reasoning:
        console.print("\n" + printable(detection.reasoning), style="dim")


def _remark(span: DetectedSpan) -> str:
    """Returns a span's kind and score, in brackets after a space, or "" if it has neither."""
    notes = [KIND_IN_WORDS[span.kind]] if span.kind else []
    if span.score is not None:
        notes.append(f"score {span.score:.2f}")
    return f" ({', '.join(notes)})" if notes else ""


def _coloured(response: str, detection: Detection) -> Text:
    text, done = Text(), 0
    for span in detection.spans:
        text.append(printable(response[done : span.start]))
        text.append(printable(response[span.start : span.end]), style="bold red underline")
        done = span.end
    return text.append(printable(response[done:]))


def _is_sheet(out: Path | None) -> bool:
    """Tells whether `--out` names a table, which has its result lines in a second file beside it."""
    return out is not None and out != lines_file(out)


def _check_names(arguments: argparse.Namespace) -> None:
    out, labels, detector = arguments.out, arguments.labels, arguments.save_detector
    if out and out.suffix.lower() not in (".jsonl", ".ndjson", ".json", "", *SHEETS):
        raise InputError(f"{out}: name the results .jsonl for JSON Lines, .json, .csv or .parquet")
    if labels and labels.suffix not in (".jsonl", ".json"):
        raise InputError(f"{labels}: name the labels .jsonl, or .json for Label Studio")
    if arguments.report:
        check_page_name(arguments.report)
    if (detector is None) != (arguments.false_alarms is None):
        raise InputError("to set a threshold, give both --false-alarms RATE and --save-detector FILE.json")
    if detector and detector.suffix != ".json":
        raise InputError(f"{detector}: a saved detector's name must end in .json")


def _check_distinct(arguments: argparse.Namespace, paths: list[Path]) -> None:
    """Refuses an output that is also an input or another output."""
    inputs = [Path(name) for name in [*arguments.files, arguments.corpus] if name and Path(name).is_file()]
    seen = set()
    for path in paths:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file")
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise InputError(f"{path} is the input")
        if path.resolve() in seen:
            raise InputError(f"{path} would be written twice; give each output its own name")
        seen.add(path.resolve())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Locks a hidden file beside the output. The system frees the lock if the process is killed."""
    target = path.resolve()
    lock = target.with_name(f".{target.name}.lock")
    with reading(path):
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("ab")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have deleted the file since it was opened here.
            is_ours = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise InputError(f"{path} is in use by another process")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
