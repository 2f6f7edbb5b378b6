import json
import os
import platform
import sys

import pytest

from sopo.engines import matmul
from tests.support.runs import run_process

# In a new process, since the limits are read once. Prints the growth in MB.
MANY_LENGTHS = """
import torch
from pathlib import Path
from sopo.engines.matmul import product

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256

weight, inputs = torch.randn(192, 576), torch.randn(1300, 576)
for rows in range(1000, 1300):
    outputs = product(inputs[:rows], weight)
    product(outputs, weight.T), product(outputs.T, inputs[:rows].T)
    if rows == 1050:
        before = resident()
print(resident() - before)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 alone")
def test_memory_does_not_grow_with_the_number_of_pack_lengths():
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    environment["SOPO_ONEDNN"] = "1"
    done = run_process([sys.executable, "-c", MANY_LENGTHS], environment)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 100


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Makes this CPU one on which oneDNN takes so many times as long."""

    def become(ratio):
        matmul._is_onednn_faster.cache_clear()
        monkeypatch.setattr(matmul, "_time_ratio", lambda rows: ratio)

    monkeypatch.delenv("SOPO_ONEDNN")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield become
    matmul._is_onednn_faster.cache_clear()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 alone")
@pytest.mark.parametrize("ratio", [0.5, 1.2])
def test_the_faster_kernels_are_chosen_once(machine, ratio):
    assert matmul._time_ratio(8) > 0
    for measured in (ratio, 1 / ratio):
        machine(measured)
        assert matmul.uses_onednn() == (ratio < 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 alone")
def test_a_run_keeps_its_kernels_on_another_machine(train, machine, monkeypatch, tmp_path):
    machine(2)
    run = train(train__steps=1)[-1]
    machine(0.5)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    monkeypatch.setattr(matmul, "_onednn", None)
    assert train(train__steps=2)[0] == 0
    assert json.loads((run / "run.json").read_text())["onednn"] is False
