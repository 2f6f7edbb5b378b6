import io
import re
import time

import pytest
from rich.console import Console

from sopo.core import console
from sopo.core.console import progress, say, working


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(console, "_LONGEST_SILENCE", 0.2)


def test_a_log_gets_the_innermost_count_even_while_the_work_blocks(capsys):
    with working("demo"):
        with progress("scoring \x1b", 1200, 2) as advance:
            advance()
            time.sleep(0.5)
        counts = capsys.readouterr().err.splitlines()
        time.sleep(0.5)
    assert counts and all(re.fullmatch(r"scoring \\x1b: 3 of 1,200 after \d+ s", line) for line in counts)
    assert "demo: still working after" in capsys.readouterr().err
    time.sleep(0.3)
    assert capsys.readouterr() == ("", "")


def test_work_that_is_short_or_speaks_for_itself_gets_no_line(capsys, monkeypatch):
    monkeypatch.setattr(console, "_LONGEST_SILENCE", 0.6)
    monkeypatch.setattr(console, "_last_line", 0.0)
    with progress("steps", 8):
        for _ in range(8):
            time.sleep(0.1)
            say("step")
    assert capsys.readouterr().err == 8 * "step\n"


def test_a_terminal_gets_a_bar_and_no_lines(capsys, monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, _environ={})
    monkeypatch.setattr(console, "_console", terminal)
    with working("demo"), progress("scoring", 5):
        time.sleep(0.4)
    shown = terminal.file.getvalue() + capsys.readouterr().err
    assert "0/5" in shown and "after" not in shown


def test_other_ranks_stay_silent(capsys, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with progress("scoring", 5):
        time.sleep(0.4)
    assert capsys.readouterr().err == ""
