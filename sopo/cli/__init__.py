"""The `sopo` command: parse, call, print. Commands import torch only when they run."""

import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress

from sopo.cli.commands import parse
from sopo.core.errors import Interrupted, SopoError


def main(argv: Sequence[str] | None = None) -> int:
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
        is_echo = os.environ.get("LOCAL_RANK", "0") != "0" and getattr(error, "on_every_rank", False)
        if not (is_echo or (isinstance(error, BrokenPipeError) and _reader_left())):
            _complain(str(error))
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        _complain("interrupted")
        return Interrupted.exit_code
    return 0


def _complain(message: str) -> None:
    from sopo.core.console import printable  # --help need not wait for rich

    with suppress(OSError):  # the exit code still tells
        print(printable(f"sopo: {message}"), file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Python would try it again as it exits, and replace the exit code with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _reader_left() -> bool:
    """As `head` does, which needs no message. Any other broken pipe gets one."""
    poll = select.poll()
    poll.register(1, 0)  # standard output; errors are reported unasked
    return bool(poll.poll(0))
