import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.examples import row, save
from tests.support.runs import ROOT


@pytest.fixture
def compare(tmp_path):
    data = save(tmp_path / "data.jsonl", [row("a"), row("b", spans=[])])

    def run(*flags, stderr=subprocess.PIPE, **options):
        command = [sys.executable, "-m", "sopo", "compare", "flag-everything", "--data", data, *flags]
        buffered = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run(command, cwd=ROOT, env=buffered, stderr=stderr, text=True, **options)
        return done.returncode, done.stderr

    return run


@pytest.fixture
def unread():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        yield pipe


@pytest.mark.parametrize(("flag", "code"), [("--json", 1), ("--help", 0)])
def test_a_reader_that_leaves_gets_no_message(compare, unread, flag, code):
    assert compare(flag, stdout=unread) == (code, "")


def test_an_error_that_nobody_reads_keeps_its_exit_code(compare, unread):
    assert compare("--data=missing.jsonl", stdout=unread, stderr=unread)[0] == 2


def test_a_closed_output_is_no_error(compare):
    assert compare("--json", preexec_fn=partial(os.close, 1)) == (0, "")


def test_a_full_disk_is_named(compare):
    with Path("/dev/full").open("w") as output:
        assert compare("--json", stdout=output) == (1, "sopo: [Errno 28] No space left on device\n")


def test_any_other_broken_pipe_is_named(sopo, unread, monkeypatch):
    monkeypatch.setattr("sopo.cli.study.compare.compare", lambda _: os.write(unread.fileno(), b"x"))
    assert sopo("compare", "flag-everything") == (1, "", "sopo: [Errno 32] Broken pipe\n")
