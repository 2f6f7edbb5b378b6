"""Starts the checks in other processes, so that a crash or a hang is one check's failure."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from sopo.bench.gpus import first_gpu_only
from sopo.core.files import JsonObject, read_record

# Each group is sized to end within 8 minutes on an H100.
GROUPS = {
    "basics": ("devices", "attention", "sampler", "zero-0", "zero-2", "zero-3", "lora", "offload"),
    "parallel": ("ranks", "vllm"),
    "learning": ("reader", "guidance"),
    "speed": ("memory", "trl"),
    "long": ("trl-long",),
}
CHECKS = tuple(name for names in GROUPS.values() for name in names)
_PROCESSES = (
    GROUPS["basics"],
    ("ranks",),
    ("vllm",),
    GROUPS["learning"],
    ("memory",),
    ("trl",),
    ("trl-long",),
)
_PATIENCE = 420  # One check may take this many seconds.
# These variables would make the checks join the ranks of whatever job started the self-test.
_CLUSTER = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE", "MASTER_ADDR", "MASTER_PORT")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1", "DO_NOT_TRACK": "1"}


class CheckResult(TypedDict):
    check: str
    status: str  # It is `ok`, `failed` or `left out`.
    text: str
    figures: JsonObject
    seconds: float
    log: NotRequired[str]  # The file with the output of a check that failed.


def run_checks(wanted: Collection[str], folder: Path, gpus: int) -> Iterator[CheckResult]:
    """Yields the result of each wanted check. After a failure, the others go on in a new process."""
    ranks = {"ranks": gpus or 2, "vllm": gpus, "memory": gpus}
    for names in _PROCESSES:
        pending = [name for name in names if name in wanted]
        while pending:
            for result in _run(list(pending), folder, ranks.get(pending[0], 1)):
                pending.remove(result["check"])
                yield result


def _run(names: list[str], folder: Path, ranks: int) -> Iterator[CheckResult]:
    """Runs checks in one new process, and yields their results up to the first failure."""
    log = folder / f"{names[0]}.log"
    # The workers must import this very code, wherever it was started from.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    words = [sys.executable, *_launcher(ranks), "-m", "sopo.selftest.worker", str(folder), *names]
    with log.open("wb") as output:
        environment = {name: value for name, value in os.environ.items() if name not in _CLUSTER}
        environment |= _OFFLINE | {"PYTHONPATH": path}
        if names[0] in ("trl", "trl-long"):
            environment |= first_gpu_only()
        process = subprocess.Popen(words, stdout=output, stderr=output, env=environment, cwd=folder)
    try:
        for name in names:
            result = _await(name, folder, process, max(ranks, 1))
            if result["status"] == "failed":
                result["log"] = str(log)
                yield result
                return
            yield result
    finally:
        process.terminate()  # A launcher passes it on to its ranks.
        with suppress(subprocess.TimeoutExpired):
            process.wait(40 if ranks > 1 else 5)
        process.kill()
        process.wait()


def _await(name: str, folder: Path, process: "subprocess.Popen[bytes]", ranks: int) -> CheckResult:
    """Waits until a check has passed on every rank, has failed on one, or has ended without a result."""
    started = time.monotonic()
    while True:
        code, waited = process.poll(), time.monotonic() - started
        records = [read_record(path) for path in sorted(folder.glob(f"{name}.*.json"))]
        failures = [record for record in records if record["status"] == "failed"]
        if failures or len(records) == ranks:
            record = failures[0] if failures else records[0]
            return CheckResult(
                check=name,
                status=record["status"],
                text=record["text"],
                figures=record["figures"],
                seconds=record["seconds"],
            )
        if code is not None or waited > _PATIENCE:
            text = f"no result in {_PATIENCE} s" if code is None else f"its process ended with code {code}"
            return CheckResult(check=name, status="failed", text=text, figures={}, seconds=waited)
        time.sleep(0.1)


def _launcher(ranks: int) -> list[str]:
    if ranks <= 1:
        return []
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]
