"""A day of logs. With `-s` it prints the figures of docs/detection.md."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter

import pytest

from sopo.core.concurrency import start_on
from tests.support.endpoint import completion

BODY = json.dumps(completion('{"hallucination list": ["1987"]}')).encode()
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(BODY) + BODY


@pytest.mark.slow
@pytest.mark.extra
@pytest.mark.timeout(7200)
def test_250000_rows_need_the_memory_of_25000_and_survive_a_kill(tmp_path):
    served = Counter()

    async def answer(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                served.update(["requests"])
                writer.write(REPLY)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = start_on("endpoint", asyncio.start_server(answer, "127.0.0.1", 0)).result()
    flags = [
        "--model=m",
        "--prompt=brief",
        f"--base-url=http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
    ]

    def run(rows, kill_at=None):
        """Returns the peak memory in MB."""
        source, out = tmp_path / f"{rows}.jsonl", tmp_path / f"{rows}-out.jsonl"
        with source.open("w") as file:
            for n in range(rows):
                row = {"id": f"r{n}", "contexts": [f"Passage {n} says 1978. " * 20] * 3, "answer": "In 1987."}
                print(json.dumps(row), file=file)
        process, peak = (
            subprocess.Popen([sys.executable, "-m", "sopo", "detect", source, "--out", out, *flags]),
            0,
        )
        # Not getrusage, whose peak starts at this process's own.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status.read()))])
            if kill_at and served["requests"] >= kill_at:
                process.kill()
            time.sleep(0.1)
        assert process.wait() == (-9 if kill_at else 0)
        if not kill_at:
            with out.open() as lines:
                assert [json.loads(line)["id"] for line in lines] == [f"r{n}" for n in range(rows)]
        print(f"{rows:,} rows: {peak / 1024:.0f} MB, {served['requests']:,} requests so far", flush=True)
        return peak / 1024

    small = run(25_000)
    served.clear()
    assert max(run(250_000, kill_at=125_000), run(250_000)) < 1.15 * small
    assert 250_000 <= served["requests"] <= 250_000 + 32
