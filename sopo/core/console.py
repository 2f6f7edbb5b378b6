"""Notices and progress bars, on standard error."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

# No markup: messages quote users' text.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(message: str) -> None:
    if _is_first_rank():
        _console.print(printable(message))


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields a function that advances the bar by one."""
    _, *bar_columns = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *bar_columns, MofNCompleteColumn()
    hidden = not (_is_first_rank() and _console.is_terminal)
    with Progress(*columns, console=_console, transient=True, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda: bar.advance(task)
