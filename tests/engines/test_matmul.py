import os
import platform
import sys

import pytest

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
