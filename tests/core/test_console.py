import io
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

from sopo.core import console
from sopo.core.console import progress, say, working


class Clock:
    """Stands still until a test moves it, so that a busy machine changes no result."""

    now = 1000.0

    def advance(self, seconds):
        self.now += seconds
        time.sleep(0.1)  # lets the watching threads look several times


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(console, "_LOOK_EVERY", 0.01)
    monkeypatch.setattr(console, "_last_line", 0.0)
    return clock


def next_line(monkeypatch, clock):
    """Moves the clock past the longest silence, and waits for the line that breaks it."""
    errors = io.StringIO()
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", errors)
        clock.advance(30)
        while not errors.getvalue().endswith("\n"):
            time.sleep(0.01)
    return errors.getvalue()


def test_a_log_gets_the_innermost_count_even_while_the_work_blocks(capsys, monkeypatch, clock):
    with working("demo"):
        with progress("scoring \x1b", 1200, 2) as advance:
            advance()
            assert next_line(monkeypatch, clock) == "scoring \\x1b: 3 of 1,200 after 30 s\n"
        assert next_line(monkeypatch, clock) == "demo: still working after 60 s\n"
    clock.advance(30)
    assert capsys.readouterr() == ("", "")


def test_work_that_is_short_or_speaks_for_itself_gets_no_line(capsys, clock):
    with progress("steps", 3):
        for _ in range(3):
            clock.advance(15)
            say("step")
    assert capsys.readouterr().err == 3 * "step\n"


def test_a_terminal_gets_a_bar_and_no_lines(capsys, monkeypatch, clock):
    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, _environ={})
    monkeypatch.setattr(console, "_console", terminal)
    with working("demo"):
        with progress("scoring", 5):
            clock.advance(30)
        clock.advance(1)
    shown = terminal.file.getvalue() + capsys.readouterr().err
    assert "0/5" in shown and "after" not in shown


def test_other_ranks_stay_silent(capsys, monkeypatch, clock):
    monkeypatch.setenv("RANK", "1")
    with progress("scoring", 5):
        clock.advance(30)
    assert capsys.readouterr().err == ""
