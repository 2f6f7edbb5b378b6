"""The `sopo` command: parse, call, print. Commands import torch only when they run."""

import argparse
import os
import select
import sys
from collections.abc import Sequence

from sopo.cli import (
    ablate,
    audit,
    bench,
    coldstart,
    compare,
    data,
    demo,
    detect,
    doctor,
    evaluate,
    factuality,
    recipes,
    score,
    screen,
    serve,
    train,
)
from sopo.config import Config
from sopo.core.console import printable
from sopo.core.errors import Interrupted, SopoError

_MODULES = (
    *(demo, detect, serve, train, doctor, coldstart, ablate, screen),
    *(evaluate, score, compare, audit, factuality, recipes, data, bench),
)
_STDOUT = 1


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's huge pages; page faults are slow in VMs
    parser = argparse.ArgumentParser(
        prog="sopo", description="Train, evaluate and run hallucination span detectors."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _MODULES:
        module.register(commands)
    arguments, extra = parser.parse_known_args(argv)
    if extra and "overrides" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        if "overrides" in arguments:
            arguments.overrides |= train.read_overrides(extra, getattr(arguments, "config_kind", Config))
        arguments.run(arguments)
        sys.stdout.flush()  # or a failed write would surface only as Python exits
    except (SopoError, OSError) as error:
        _report(error)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        print("sopo: interrupted", file=sys.stderr)
        return Interrupted.exit_code
    return 0


def _report(error: Exception) -> None:
    is_echo = os.environ.get("LOCAL_RANK", "0") != "0" and getattr(error, "on_every_rank", False)
    if not (is_echo or (isinstance(error, BrokenPipeError) and _reader_left())):
        print(printable(f"sopo: {error}"), file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again as it exits, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)


def _reader_left() -> bool:
    """As `head` does, which needs no message. Any other broken pipe gets one."""
    poll = select.poll()
    poll.register(_STDOUT, 0)
    return bool(poll.poll(0))
