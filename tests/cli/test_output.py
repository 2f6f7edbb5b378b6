import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.examples import row, save
from tests.support.runs import ROOT


@pytest.fixture
def compare_into(tmp_path):
    data = save(tmp_path / "data.jsonl", [row("a"), row("b", spans=[])])

    def run(output, *flags):
        command = [sys.executable, "-m", "sopo", "compare", "flag-everything", "--data", data, *flags]
        buffered = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run(
            command, cwd=ROOT, env=buffered, stdout=output, stderr=subprocess.PIPE, text=True
        )
        return done.returncode, done.stderr

    return run


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_leaves_gets_no_message_and_no_success(compare_into, flags):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as output:
        assert compare_into(output, *flags) == (1, "")


def test_a_full_disk_is_named(compare_into):
    with Path("/dev/full").open("w") as output:
        assert compare_into(output, "--json") == (1, "sopo: [Errno 28] No space left on device\n")
