"""Runs scripts in processes that are forked from one which has already imported torch and DeepSpeed.

Each is a real process with its own ranks, signals and exit code. It only skips the imports, which take a
fresh interpreter longer than the whole of a tiny run.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "sopo.training.pipeline",
        "transformers.models.qwen3.modeling_qwen3",
        "transformers.models.modernbert.modeling_modernbert",
        "peft",
    ]
)
# Libraries read some variables as they are imported, so the server must not start with one test's changes.
_SERVERS_ENVIRONMENT = dict(os.environ)
_SECONDS_TO_FOLLOW = 60  # The other ranks get this long to end by themselves after one has failed.


def run_forked(words, environments, cwd, timeout=400):
    """Runs `SCRIPT ...` or `-m MODULE ...` once for each environment, and joins their output.

    Call it from one thread at a time, since two threads that wait for processes may lose an exit code.
    """
    words = [str(word) for word in words]
    with patch.dict(os.environ, _SERVERS_ENVIRONMENT, clear=True):
        forkserver.ensure_running()
    with TemporaryDirectory() as folder:
        logs = [Path(folder) / name for name in ("stdout", "stderr")]
        for log in logs:
            log.touch()
        processes = [_CONTEXT.Process(target=_run, args=(words, each, cwd, logs)) for each in environments]
        for process in processes:
            process.start()
        try:
            code = _wait_for(processes, words, timeout)
        finally:
            for process in processes:
                process.kill()
                process.join()
        return subprocess.CompletedProcess(words, code, *(log.read_text(errors="replace") for log in logs))


def _wait_for(processes, words, timeout):
    """Returns the first exit code that is not 0, or else 0."""
    code, deadline = 0, time.monotonic() + timeout
    running = {process.sentinel: process for process in processes}
    while running:
        ended = wait(list(running), max(deadline - time.monotonic(), 0))
        if not ended and code:
            break
        if not ended:
            raise subprocess.TimeoutExpired(words, timeout)
        for sentinel in ended:
            process = running.pop(sentinel)
            process.join()
            if process.exitcode and not code:
                code, deadline = process.exitcode, time.monotonic() + _SECONDS_TO_FOLLOW
    return code


def _run(words, environment, cwd, logs):
    import torch

    gc.freeze()
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if "OMP_NUM_THREADS" in environment:
        torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    multiprocessing.set_start_method(None, force=True)
    if words[0] in ("-m", "--module"):
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")
