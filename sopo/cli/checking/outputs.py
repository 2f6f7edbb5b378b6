"""The files that `sopo detect` writes, which it holds until all of them are written."""

import argparse
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import check_writable, reading
from sopo.core.pages import check_page_name
from sopo.detect.batch import has_begun
from sopo.detect.results.seal import check_unedited
from sopo.detect.results.sheet import SHEETS, lines_file


def output_paths(arguments: argparse.Namespace) -> list[Path]:
    results = dict.fromkeys([arguments.out, lines_file(arguments.out)] if arguments.out else [])
    return [path for path in (*results, arguments.report, arguments.labels) if path]


@contextmanager
def held_outputs(arguments: argparse.Namespace) -> Iterator[None]:
    """Locks the outputs, and refuses any that cannot be written or must not be replaced."""
    out, paths = arguments.out, output_paths(arguments)
    _check_names(arguments, paths)
    with ExitStack() as locks:
        for path in paths:
            if has_begun(path) or not arguments.dry_run:
                locks.enter_context(_locked(path))
        if out and out != lines_file(out):
            check_unedited(out)
        if arguments.labels:
            check_unedited(arguments.labels)
        for path in [] if arguments.dry_run else paths:
            check_writable(path)
        yield


def _check_names(arguments: argparse.Namespace, paths: list[Path]) -> None:
    out = arguments.out
    if out and out.suffix.lower() not in (".jsonl", ".ndjson", ".json", "", *SHEETS):
        raise InputError(f"{out}: name the results .jsonl for JSON Lines, .json, .csv or .parquet")
    if arguments.labels and arguments.labels.suffix not in (".jsonl", ".json"):
        raise InputError(f"{arguments.labels}: name the labels .jsonl, or .json for Label Studio")
    if arguments.report:
        check_page_name(arguments.report)
    inputs = [path for path in map(Path, [*arguments.files, arguments.corpus or "."]) if path.is_file()]
    for number, path in enumerate(paths):
        if path.exists() and (not path.is_file() or any(map(path.samefile, inputs))):
            raise InputError(f"{path} is {'the input' if path.is_file() else 'not a plain file'}")
        if path.resolve() in map(Path.resolve, paths[:number]):
            raise InputError(f"{path} would be written twice; give each output its own name")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """By a hidden file beside the link's target. The system frees it if the process is killed."""
    target = path.resolve()
    lock = target.with_name(f".{target.name}.lock")
    with reading(path):
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("ab")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(file.fileno()), lock.stat())  # its holder may have just left
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise InputError(f"{path} is in use by another process")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
