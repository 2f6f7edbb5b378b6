"""Notices and progress bars, on standard error."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

# No markup: messages quote users' text.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if _is_first_rank():
        _console.print(message)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields a function that advances the bar by one."""
    _, *bar_columns = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *bar_columns, MofNCompleteColumn()
    hidden = not (_is_first_rank() and _console.is_terminal)
    with Progress(*columns, console=_console, transient=True, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda: bar.advance(task)
