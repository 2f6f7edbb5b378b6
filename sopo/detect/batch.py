"""Checks a file of any size, resumably."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sopo.core.concurrency import gather, run_async
from sopo.core.console import progress, say
from sopo.core.detection import UNREAD, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION
from sopo.core.outage import Breaker
from sopo.core.signals import deferred_signals
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import Record
from sopo.detect.checker import Checker
from sopo.detect.inputs import refusal, to_example
from sopo.detect.journal import Journal
from sopo.detect.output import OrderedOutput

MOST_GROUPS = 1000


@dataclass(frozen=True)
class Item:
    number: int
    id: str
    group: str | None  # its value of --by
    example: Example | InputError


OnRow = Callable[[Item, Detection], None]


def check_file(file: UserFile, checker: Checker, out: Path | None, on_row: OnRow) -> None:
    _Batch(file, checker, on_row).run(out)


class _Batch:
    def __init__(self, file: UserFile, checker: Checker, on_row: OnRow) -> None:
        self._file, self._checker, self._on_row = file, checker, on_row
        self._settings = [_digest(settings)[:8] for settings in checker.settings]
        self._breaker = Breaker(checker.options.model, probe=self._probe)

    def run(self, out: Path | None) -> None:
        is_finished = False
        with ExitStack() as stack:
            journal = Journal(out, self._settings)
            stack.callback(lambda: journal.close(is_finished))
            earlier_lines = journal.take_over()
            missing = journal.claim(self._fingerprints())
            if earlier_lines:
                say(f"{out} is resumed: {missing:,} of {self._file.count:,} rows are left for the model")
            if missing:
                self._checker.load()
            output = stack.enter_context(closing(OrderedOutput(out, earlier_lines)))
            with deferred_signals(), progress("checking", self._file.count) as advance:
                run_async(self._check_all(journal, output, advance))
            output.publish()
            is_finished = True

    def _items(self) -> Iterator[Item]:
        return (_read_item(self._file, record, number) for number, record in enumerate(self._file, 1))

    def _fingerprints(self) -> Iterator[str]:
        groups = set()
        for item in self._items():
            groups.add(item.group)
            if len(groups) > MOST_GROUPS:
                raise InputError(f"{self._file.name}: --by gives more than {MOST_GROUPS:,} values")
            if isinstance(item.example, Example):
                yield self._fingerprint(item.example)

    def _fingerprint(self, example: Example) -> str:
        return f"{self._settings[0]}-{_digest([example.context, example.question, example.response])[:24]}"

    async def _check_all(self, journal: Journal, output: OrderedOutput, advance: Callable[[], None]) -> None:
        items = self._items()

        async def work() -> None:
            for item in items:
                fingerprint, detection = await self._check(item.example, journal)
                head = {"format_version": FORMAT_VERSION, "row": item.number, "id": item.id}
                group = {} if item.group is None else {"group": item.group}
                output.put(head | group | detection.to_dict() | {"fingerprint": fingerprint})
                self._on_row(item, detection)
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


def _read_item(file: UserFile, record: Record, number: int) -> Item:
    name = f"row-{number}" if file.columns.has("id") else str(number)
    by = [field for field in file.options.mapping if field.startswith("by")]
    group = "(none)" if by else None
    try:
        name = file.id_of(record) or name
        group = " / ".join(_group_name(file.get(record, field)[1]) for field in by) or None
        return Item(number, name, group, to_example(file, record))
    except InputError as error:
        return Item(number, name, group, error)


def _group_name(value: object) -> str:
    if value in (None, ""):
        return "(none)"
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:200]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
