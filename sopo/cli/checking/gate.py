"""The share of failed rows that a command passes over."""

from collections.abc import Callable

from sopo.cli.options import share
from sopo.core.files import Row


def add_allow_failed(add: Callable[..., object]) -> None:
    meaning = "of the rows, from 0 to 1, that may fail without exit code 1; default: 0"
    add("--allow-failed", type=share, default=0.0, metavar="SHARE", help=meaning)


def is_tolerated(summary: Row, allowed: float) -> bool:
    """A batch in which nothing was checked is never a success."""
    return bool(summary["checked"] and summary["failed"] / summary["rows"] <= allowed)
