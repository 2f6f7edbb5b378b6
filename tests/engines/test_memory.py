import platform
import subprocess
import sys

import pytest

SCRIPT = """
from pathlib import Path
from sopo.engines.memory import keep_freed_memory, return_freed_memory

def show_megabytes():
    print(int(Path("/proc/self/statm").read_text().split()[1]) // 256)

def use_a_block():
    block = b"x" * (200 << 20)
    del block

for action in (keep_freed_memory, use_a_block, return_freed_memory, use_a_block):
    action()
    show_megabytes()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_memory_is_kept_for_training_and_returned_after_it():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    start, kept, returned, later = map(int, result.stdout.split())
    assert kept - start > 150
    assert max(returned, later) - start < 50
