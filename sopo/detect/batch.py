"""Checks logs of any size, resumably."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from sopo.core.concurrency import gather, run_async
from sopo.core.console import progress, say
from sopo.core.detection import UNREAD, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, Row
from sopo.core.outage import Breaker
from sopo.core.signals import deferred_signals
from sopo.data.labelled import source_of
from sopo.detect.checker import Checker
from sopo.detect.inputs import refusal
from sopo.detect.journal import Journal, journal_path
from sopo.detect.logs import Item, Logs
from sopo.detect.output import OrderedOutput

MOST_GROUPS = 1000

OnRow = Callable[[Item, Detection], None]


class Batch:
    def __init__(self, logs: Logs, checker: Checker, out: Path | None) -> None:
        self._logs, self._checker, self._out = logs, checker, out
        self._settings = [_digest(settings)[:8] for settings in checker.settings]
        self._breaker = Breaker(checker.options.model, probe=self._probe)

    def run(self, on_row: OnRow) -> None:
        out, count, is_finished = self._out, len(self._logs), False
        with ExitStack() as stack:
            journal = Journal(out, self._settings)
            stack.callback(lambda: journal.close(is_finished))
            earlier_lines = journal.take_over()
            missing = journal.claim(self._fingerprints())
            if earlier_lines:
                say(f"{out} is resumed: {missing:,} of {count:,} rows are left for the model")
            if missing:
                self._checker.load()
            output = stack.enter_context(closing(OrderedOutput(out, earlier_lines)))
            with deferred_signals(), progress("checking", count) as advance:
                run_async(self._check_all(journal, output, on_row, advance))
            output.publish()
            is_finished = True

    def preview(self) -> Iterator[tuple[Item, bool]]:
        """Each row, and whether its answer is stored. It refuses what `run` would, and loads no model."""
        out = self._out
        has_begun = out and (out.exists() or journal_path(out).exists())
        journal = Journal(out if has_begun else None, self._settings)
        try:
            journal.take_over()
            journal.claim(self._fingerprints())
            for item in self._logs:
                example = item.example
                yield item, isinstance(example, Example) and bool(journal.find(self._fingerprint(example)))
        finally:
            journal.close(is_finished=False)

    def _fingerprints(self) -> Iterator[str]:
        groups = set()
        for item in self._logs:
            groups.add(item.group)
            if len(groups) > MOST_GROUPS:
                flags = " ".join(f"--by {column}" for column in self._logs.by)
                raise InputError(f"{flags} gives more than {MOST_GROUPS:,} values")
            if isinstance(item.example, Example):
                yield self._fingerprint(item.example)

    def _fingerprint(self, example: Example) -> str:
        return f"{self._settings[0]}-{_digest([example.context, example.question, example.response])[:24]}"

    async def _check_all(
        self, journal: Journal, output: OrderedOutput, on_row: OnRow, advance: Callable[[], None]
    ) -> None:
        items, total = iter(self._logs), len(self._logs)

        async def work() -> None:
            for item in items:
                fingerprint, detection = await self._check(item.example, journal)
                output.put(
                    item.position, _head(item, total) | detection.to_dict() | {"fingerprint": fingerprint}
                )
                on_row(item, detection)
                advance()
                await asyncio.sleep(0)  # rows that need no model must not keep Ctrl-C waiting

        await gather(work() for _ in range(self._checker.options.concurrency))

    async def _check(self, example: Example | InputError, journal: Journal) -> tuple[str | None, Detection]:
        if isinstance(example, InputError):
            return None, refusal(example)
        fingerprint = self._fingerprint(example)
        if known := journal.find(fingerprint):
            return fingerprint, known
        detection = await self._checker.check(example)
        journal.add(fingerprint, detection)
        await self._breaker.note(detection.error if detection.failure in UNREAD else None)
        return fingerprint, detection

    async def _probe(self) -> str | None:
        faults = {"request": "on a trivial row too", "too_long": "--max-tokens leaves no room"}
        return faults.get((await self._checker.probe()).failure or "")


def _head(item: Item, total: int) -> Row:
    """Every line says how many there are, so that a result which was cut off cannot pass for a whole one."""
    source = source_of(item.example.context) if isinstance(item.example, Example) else None
    head = {"format_version": FORMAT_VERSION, "file": item.file, "row": item.number, "id": item.id}
    head |= {"group": item.group, "source_id": source, "total": total}
    return {name: value for name, value in head.items() if value is not None}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
