"""Stops on Ctrl-C or SIGTERM at a point where the work can be saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from sopo.core.errors import Interrupted

_received: list[int] = []


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the next `check_signals`.

    A second Ctrl-C stops the process at once. A second SIGTERM does not, since the launcher sends one more.
    """

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def check_signals() -> None:
    """Raises `Interrupted` if a signal has been held back."""
    if _received:
        raise Interrupted("interrupted; run the same command again to resume")
