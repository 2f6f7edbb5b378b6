"""Notices and progress, on standard error."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

# No markup: messages quote users' text.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_SILENCE = 20.0  # seconds
_LOOK_EVERY = 1.0  # seconds

_last_line = time.monotonic()
_under_way: list[object] = []  # the nested blocks of work; only the innermost, which is last, reports


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Spells out the control characters in a text, so that users' text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(message: str) -> None:
    """Prints a notice on standard error. Only the first rank prints."""
    global _last_line
    if _is_first_rank():
        _last_line = time.monotonic()
        _console.print(printable(message))


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields a function that advances the count by one. A terminal gets a bar, and a log a line at times."""
    _, *bar_columns = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *bar_columns, MofNCompleteColumn()
    hidden = not (_is_first_rank() and _console.is_interactive)
    bar = Progress(
        *columns, TimeElapsedColumn(), console=_console, transient=True, disable=hidden, refresh_per_second=2
    )
    task = bar.add_task(label, total=total, completed=done)
    with _breaking_silence(lambda: f"{label}: {bar.tasks[0].completed:,} of {total:,}", hidden), bar:
        yield lambda: bar.advance(task)


@contextmanager
def working(label: str) -> Iterator[None]:
    """Says now and then that work which has no count, such as loading, is still going on."""
    with _breaking_silence(lambda: f"{label}: still working"):
        yield


@contextmanager
def _breaking_silence(describe: Callable[[], str], speaks: bool = True) -> Iterator[None]:
    """Prints `describe()` whenever nothing has been printed for a while.

    Without `speaks` it prints nothing, and keeps the work around it quiet too.
    """
    global _last_line
    started, ended = time.monotonic(), threading.Event()

    def watch() -> None:
        global _last_line
        while not ended.wait(_LOOK_EVERY):
            now = time.monotonic()
            if _under_way[-1] is ended and now - _last_line >= _LONGEST_SILENCE:
                _last_line = now
                with suppress(OSError):  # not through rich, which would close standard output as well
                    print(printable(f"{describe()} after {now - started:.0f} s"), file=sys.stderr, flush=True)

    if not _under_way:  # short work stays silent, however long ago the last line was
        _last_line = started
    watcher = threading.Thread(target=watch, daemon=True)
    _under_way.append(ended)
    if speaks and _is_first_rank() and sys.stderr:
        watcher.start()
    try:
        yield
    finally:
        ended.set()
        if watcher.is_alive():
            watcher.join()
        if not speaks:  # a bar was on show until now, so the silence has only just begun
            _last_line = time.monotonic()
        _under_way.remove(ended)
