"""Runs `sopo` commands in processes of their own, since an engine keeps its GPU until its process ends."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sopo.core.concurrency import run_async
from sopo.core.console import say


@dataclass(frozen=True)
class Command:
    name: str
    words: list[str]
    log: Path


def run_all(commands: Sequence[Command], jobs: int) -> list[Command]:
    """Runs the commands, `jobs` at a time, and returns those that failed.

    One failure does not stop the others, but a signal stops them all.
    """
    environment = dict(os.environ)
    if jobs > 1:
        environment.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // jobs, 1)))

    async def run(command: Command, slots: asyncio.Semaphore) -> bool:
        async with slots:
            say(f"{command.name}: started; see {command.log}")
            command.log.parent.mkdir(parents=True, exist_ok=True)
            with command.log.open("ab") as log:
                process = await asyncio.create_subprocess_exec(
                    *command.words, stdout=log, stderr=log, env=environment, start_new_session=True
                )
            try:
                code = await process.wait()
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # it saves a checkpoint first
                await process.wait()
                raise
        say(f"{command.name}: " + (f"failed; {_cause(command.log)}" if code else "done"))
        return code == 0

    async def run_each() -> list[bool]:
        slots = asyncio.Semaphore(jobs)
        return await asyncio.gather(*(run(command, slots) for command in commands))

    outcomes = run_async(run_each())
    return [command for command, passed in zip(commands, outcomes, strict=True) if not passed]


def _cause(log: Path) -> str:
    """Returns SOPO's own error message from the end of a log, or else the log's last line."""
    lines = log.read_text(errors="replace").strip().splitlines()[-20:]
    for line in reversed(lines):
        if line.startswith("sopo: "):
            return line
    return lines[-1] if lines else ""
