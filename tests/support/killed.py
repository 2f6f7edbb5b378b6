"""`killed.py WHEN COUNT ARGUMENTS...` runs `sopo`, and sends itself SIGKILL at the COUNT-th such moment."""

import itertools
import os
import signal
import sys

from deepspeed import DeepSpeedEngine

from sopo.cli import main

if __name__ == "__main__":
    when, count, *arguments = sys.argv[1:]
    method = {"step": "step", "save": "_save_checkpoint"}[when]
    original, calls = getattr(DeepSpeedEngine, method), itertools.count(1)

    def fatal(*values, **options):
        result = original(*values, **options)
        if next(calls) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(DeepSpeedEngine, method, fatal)
    raise SystemExit(main(arguments))
