"""Runs a script as DeepSpeed's launcher would, but undoes the CUDA_VISIBLE_DEVICES that it sets."""

import os
import sys

if __name__ == "__main__":
    local_rank, script, *arguments = sys.argv[1:]
    words = [sys.executable, script, local_rank, *arguments]
    os.execve(sys.executable, words, os.environ | {"CUDA_VISIBLE_DEVICES": "-1"})
