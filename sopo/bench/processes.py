"""What a detector costs as a process of its own: the time to a first verdict, and a server's memory."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from subprocess import PIPE

import httpx2

from sopo.bench.workload import process_peak_gb
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.models.predictors.tag_input import passages_of

_STARTS = 3
_OWN_VARIABLES = ("THP_MEM_ALLOC_ENABLE", "SOPO_API_KEY")
_CONTEXT, _RESPONSE = "The museum opened in May 1978.", "The museum opened in 1987."
_PACKAGE_PROGRAM = """
import json, sys
from lettucedetect.detectors.transformer import TransformerDetector
detector = TransformerDetector(sys.argv[1])
for line in sys.stdin:
    print(len(detector.predict(*json.loads(line), "spans")), flush=True)
"""


def first_verdict_seconds(options: Sequence[str]) -> float:
    """Times `sopo detect` with these options on one short row."""
    return _median_seconds(["-m", "sopo", "detect", "--context", _CONTEXT, "--response", _RESPONSE, *options])


def package_first_verdict_seconds(model: str) -> float:
    return _median_seconds(["-c", _PACKAGE_PROGRAM, model], json.dumps([[_CONTEXT], _RESPONSE, None]))


def _median_seconds(arguments: Sequence[str], given: str = "") -> float:
    seconds = []
    for _ in range(_STARTS):
        started = time.perf_counter()
        result = subprocess.run(
            [sys.executable, *arguments], input=given, capture_output=True, text=True, env=_environment()
        )
        seconds.append(time.perf_counter() - started)
        if result.returncode:
            raise SopoError(f"a first verdict failed: {result.stderr.strip()}")
    return median(seconds)


def _environment() -> dict[str, str]:
    """Returns the variables for a new process, without SOPO's huge pages and without a key for its server."""
    return {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}


def package_peak_gb(model: str, examples: Sequence[Example]) -> float:
    """Returns the peak memory of a program that has only the package, once it has checked each example."""
    command = [sys.executable, "-c", _PACKAGE_PROGRAM, model]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=_environment()) as program:
        assert program.stdin and program.stdout
        for example in examples:
            call = [list(passages_of(example.context)), example.response, example.question]
            print(json.dumps(call), file=program.stdin, flush=True)
            if not program.stdout.readline():
                raise SopoError("the package stopped before it had checked every row")
        return process_peak_gb(program.pid)


def as_row(example: Example) -> JsonObject:
    return {"context": example.context, "question": example.question, "response": example.response}


def server_peak_gb(options: Sequence[str], examples: Sequence[Example]) -> float:
    """Returns the peak memory of `sopo serve` with these options, once it has answered each example."""
    with serving(options) as (process, client):
        for example in examples:
            client.post("/detect", json=as_row(example)).raise_for_status()
        return process_peak_gb(process)


@contextmanager
def serving(options: Sequence[str]) -> Iterator[tuple[int, httpx2.Client]]:
    """Starts `sopo serve` on loopback, and yields its process id and a client of it."""
    command = [sys.executable, "-m", "sopo", "serve", "--port=0", *options]
    with subprocess.Popen(command, stderr=PIPE, text=True, env=_environment()) as server:
        try:
            address = _address_in(server.stderr or [])
            with httpx2.Client(base_url=address, timeout=None, trust_env=False) as client:
                yield server.pid, client
        finally:
            server.terminate()


def _address_in(messages: Iterable[str]) -> str:
    message = ""
    for message in messages:
        if found := re.search(r"Serving on (\S+)", message):
            return found[1]
    raise SopoError(f"the server did not start: {message.strip()}")
