"""Checks logs of any size, resumably."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from sopo.core.concurrency import gather, run_async
from sopo.core.console import progress, say
from sopo.core.detection import UNREAD, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.core.outage import Breaker
from sopo.core.signals import deferred_signals
from sopo.core.store import json_hash
from sopo.data.labelled import source_of
from sopo.detect.checker import Checker
from sopo.detect.inputs import refusal
from sopo.detect.journal import Journal, journal_path
from sopo.detect.logs import Item, Logs
from sopo.detect.output import OrderedOutput
from sopo.detect.rates.rate import is_ungrounded
from sopo.models.origin import Origin

MOST_GROUPS = 1000

OnRow = Callable[[Item, Detection], None]


class Batch:
    def __init__(self, logs: Logs, checker: Checker, out: Path | None) -> None:
        """The caller holds the lock of `out`."""
        self._logs, self._checker, self._out = logs, checker, out
        known_as = [json_hash(each)[:8] for each in checker.settings]
        settings = {name: value for name, value in checker.settings[0].items() if name != "model"}
        self._origin = Origin.of(checker.options, settings, known_as)
        self._breaker = Breaker(checker.options.model, probe=self._probe)

    def run(self, on_row: OnRow) -> None:
        journal, count, is_finished = Journal(self._out, self._origin), len(self._logs), False
        try:
            missing = self._resume(journal)
            if self._origin.served.model:  # only a reply tells whether the name still means that model
                run_async(self._checker.probe())
            if journal.earlier_lines:
                say(f"{self._out} is resumed: {missing:,} of {count:,} rows are left for the model")
            if missing:
                self._checker.load()
            journal.keep_unclaimed()
            with closing(OrderedOutput(self._out, journal.earlier_lines)) as output:
                with deferred_signals(), progress("checking", count) as advance:
                    run_async(self._check_all(journal, output, on_row, advance))
                output.publish()
            is_finished = True
        finally:
            journal.close(is_finished)

    def preview(self) -> Iterator[tuple[Item, bool]]:
        """Each row, and whether its answer is stored. It refuses what `run` would, and loads no model."""
        journal = Journal(self._out if self._out and has_begun(self._out) else None, self._origin)
        try:
            self._resume(journal)
            for item in self._logs:
                yield item, isinstance(item.example, Example) and bool(journal.find(item.example))
        finally:
            journal.close(is_finished=False)

    def _resume(self, journal: Journal) -> int:
        """Returns the number of rows that are left for the model."""
        logs = self._logs
        journal.take_over()
        missing = journal.claim(self._examples(logs))
        # A sample of a grown log has other rows. A shorter result never takes the place of a longer one.
        is_redrawn = journal.earlier_lines <= len(logs) < logs.total
        journal.check_unclaimed(self._examples(Logs(logs.files)) if is_redrawn else ())
        return missing

    def _examples(self, items: Iterable[Item]) -> Iterator[Example]:
        groups = set()
        for item in items:
            groups.add(item.group)
            if len(groups) > MOST_GROUPS:
                flags = " ".join(f"--by {column}" for column in self._logs.by)
                raise InputError(f"{flags} gives more than {MOST_GROUPS:,} values")
            if isinstance(item.example, Example):
                yield item.example

    async def _check_all(
        self, journal: Journal, output: OrderedOutput, on_row: OnRow, advance: Callable[[], None]
    ) -> None:
        items, total = iter(self._logs), len(self._logs)

        async def work() -> None:
            for item in items:
                detection = await self._check(item.example, journal)
                stamp = journal.stamp(item.example if isinstance(item.example, Example) else None)
                output.put(item.position, _head(item, total) | detection.to_dict() | stamp)
                on_row(item, detection)
                advance()
                await asyncio.sleep(0)  # rows that need no model must not keep Ctrl-C waiting

        await gather(work() for _ in range(self._checker.options.concurrency))

    async def _check(self, example: Example | InputError, journal: Journal) -> Detection:
        if isinstance(example, InputError):
            return refusal(example)
        if known := journal.find(example):
            return known
        detection = await self._checker.check(example)
        journal.add(example, detection)
        await self._breaker.note(detection.error if detection.failure in UNREAD else None)
        return detection

    async def _probe(self) -> str | None:
        faults = {"request": "on a trivial row too", "too_long": "--max-tokens leaves no room"}
        return faults.get((await self._checker.probe()).failure or "")


def has_begun(out: Path) -> bool:
    return out.exists() or journal_path(out).exists()


def _head(item: Item, total: int) -> JsonObject:
    """Every line says which of how many it is, so that no part of a result can pass for the whole."""
    source = source_of(item.example.context) if isinstance(item.example, Example) else None
    head = {"format_version": FORMAT_VERSION, "file": item.file, "row": item.number, "id": item.id}
    head |= {"group": item.group, "source_id": source, "position": item.position, "total": total}
    head["ungrounded"] = is_ungrounded(item.example) or None
    return {name: value for name, value in head.items() if value is not None}
