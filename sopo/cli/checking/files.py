"""Opens the files that `sopo detect` reads."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sopo.cli.checking.outputs import output_paths
from sopo.cli.options import check_btprop
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import reading, write_jsonl
from sopo.data.fields import Limits
from sopo.data.userfiles.columns import MAPPABLE
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, read_pairs
from sopo.detect.logs import Logs, by_fields, files_in

_MOST_FILES = 500  # each keeps a temporary file open


def open_logs(arguments: argparse.Namespace, limits: Limits, scratch: Path) -> Logs:
    by = list(dict.fromkeys(filter(None, arguments.by)))
    mapping = read_pairs(arguments.map, MAPPABLE) | by_fields(by)
    options = FileOptions(mapping, arguments.table, arguments.encoding, limits=limits)
    if arguments.corpus:
        check_btprop()
        from sopo.recipes.btprop.corpus import Corpus, read_pages

        options = replace(options, find_context=Corpus(read_pages(arguments.corpus)).context_for)
    sources = {path.resolve(): (path, name) for path, name in _sources(arguments, scratch)}  # each once
    if len(sources) > _MOST_FILES:
        raise InputError(
            f"{len(sources):,} files are over the limit of {_MOST_FILES}; join them, or give fewer"
        )
    logs = Logs([UserFile(path, replace(options, name=name)) for path, name in sources.values()], by)
    if logs.left_out and "response" not in mapping:
        say(
            f"{logs.left_out:,} earlier turns are not checked: they are a chat's opening words, "
            "or the history of a request that has only its own passages"
        )
    if arguments.limit:
        logs.keep_first(arguments.limit)
    if arguments.sample:
        logs.keep_sample(arguments.sample, arguments.seed)
    return logs


def _sources(arguments: argparse.Namespace, scratch: Path) -> Iterator[tuple[Path, str]]:
    """Yields each input as a file that can be read more than once, with its name in messages."""
    example = {name: getattr(arguments, name) for name in ("context", "response", "question")}
    if any(value is not None for value in example.values()):
        if arguments.files:
            raise InputError(
                "--context, --response and --question take text; for FILE, use --map FIELD=COLUMN"
            )
        if arguments.response is None or not (arguments.context or arguments.corpus):
            raise InputError("one example needs both --context and --response, or --corpus and --response")
        write_jsonl(scratch / "input", [example])
        yield scratch / "input", "the example"
        return
    if not arguments.files and sys.stdin.isatty():
        raise InputError("give a FILE, or one example with --context and --response")
    for number, path in enumerate(dict.fromkeys(Path(name or "-") for name in arguments.files or ["-"])):
        if path.is_dir() or path.is_file():
            others = [*output_paths(arguments), *filter(None, [arguments.corpus])]
            for each in files_in(path, others) if path.is_dir() else [path]:
                yield each, str(each)
        else:  # a pipe can be read only once
            is_stdin, copy = path == Path("-"), scratch / f"input-{number}"
            with reading(path), copy.open("wb") as target:
                shutil.copyfileobj(sys.stdin.buffer if is_stdin else path.open("rb"), target)
            yield copy, "standard input" if is_stdin else str(path)
