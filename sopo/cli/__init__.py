"""The `sopo` command. It parses the words, calls the command and prints what went wrong, if anything."""

import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress

from sopo.cli.commands import parse
from sopo.core.errors import Interrupted, SopoError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit code."""
    try:
        return _run(argv)
    finally:
        _drop_unwritable_output()


def _run(argv: Sequence[str] | None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's huge pages; page faults are slow in VMs
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
        arguments.run(arguments)
        print(end="", flush=True)  # or a failed write would surface only as Python exits
    except (SopoError, OSError) as error:
        if _needs_message(error):
            _complain(str(error))
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        _complain("interrupted")
        return Interrupted.exit_code
    return 0


def _needs_message(error: Exception) -> bool:
    if isinstance(error, SopoError) and error.on_every_rank:
        return os.environ.get("LOCAL_RANK", "0") == "0"  # one rank of each node reports for all
    if isinstance(error, BrokenPipeError):
        return not _reader_left()
    return True


def _complain(message: str) -> None:
    from sopo.core.console import printable  # --help need not wait for rich

    with suppress(OSError):  # the exit code still tells
        print(printable(f"sopo: {message}"), file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Discards output that cannot be written. Python would retry it at exit, and then exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _reader_left() -> bool:
    """Whether the program that reads standard output has closed it, as `head` does."""
    poll = select.poll()
    poll.register(1, 0)  # standard output; errors are reported unasked
    return bool(poll.poll(0))
