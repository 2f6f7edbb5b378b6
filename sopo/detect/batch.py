"""Checks logs of any size, and resumes a job that was stopped."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sopo.core.concurrency import run_async
from sopo.core.console import progress, say
from sopo.core.detection import Detection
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
from sopo.detect.rates.rate import is_ungrounded
from sopo.detect.stored import OrderedOutput
from sopo.models.loop import answer_rows
from sopo.models.origin import Origin

MOST_GROUPS = 1000  # of --by

OnRow = Callable[[Item, Detection], None]


class Batch:
    """One job of `sopo detect`. It writes a line for each row to `out`, or with None to standard output.

    The caller holds the lock of `out`.
    """

    def __init__(self, logs: Logs, checker: Checker, out: Path | None) -> None:
        self._logs = logs
        self._checker = checker
        self._out = out
        self._origin = _origin_of(checker)

    def run(self, on_row: OnRow) -> None:
        """Check every row that has no stored answer. `on_row` gets all rows, in the order that they end."""
        journal = Journal(self._out, self._origin)
        is_finished = False
        try:
            self._prepare(journal)
            with closing(OrderedOutput(self._out, journal.earlier_lines)) as output:
                self._check_all(journal, output, on_row)
                output.publish()
            is_finished = True
        finally:
            journal.close(is_finished)

    def _check_all(self, journal: Journal, output: OrderedOutput, on_row: OnRow) -> None:
        total, options = len(self._logs), self._checker.options

        def known(item: Item) -> Detection | None:
            if isinstance(item.example, InputError):
                return refusal(item.example)
            return journal.find(item.example)

        async def ask(item: Item) -> Detection:
            assert isinstance(item.example, Example)  # the others are known
            found = await self._checker.check(item.example)
            journal.add(item.example, found)
            return found

        def write(item: Item, found: Detection, _seconds: float) -> None:
            found = replace(found, turn=item.turn)
            line = _describe_row(item, total) | found.to_dict() | journal.stamp(item.example)
            output.put(item.position, line)
            on_row(item, found)
            advance()

        groups = ([item] for item in self._logs)
        breaker = Breaker(options.model, probe=self._fault_on_a_trivial_row)
        with deferred_signals(), progress("checking", total) as advance:
            run_async(answer_rows(groups, ask, write, options.concurrency, breaker, known))

    def preview(self) -> Iterator[tuple[Item, bool]]:
        """Yield each row, and whether its answer is stored. This refuses whatever `run` would."""
        out = self._out if self._out and has_begun(self._out) else None
        journal = Journal(out, self._origin)
        try:
            self._resume(journal)
            for item in self._logs:
                is_stored = isinstance(item.example, Example) and journal.find(item.example) is not None
                yield item, is_stored
        finally:
            journal.close(is_finished=False)

    def _prepare(self, journal: Journal) -> None:
        """Take over earlier answers and load the model, so that whatever fails does so before any writing."""
        missing = self._resume(journal)
        if self._origin.served.model:
            # Only a reply shows whether the endpoint still serves the model that gave the earlier answers.
            run_async(self._checker.probe())
        if journal.earlier_lines:
            say(f"{self._out} is resumed: {missing:,} of {len(self._logs):,} rows are left for the model")
        if missing:
            self._checker.load()
        journal.keep_unclaimed()

    def _resume(self, journal: Journal) -> int:
        """Take over the answers of an earlier run, and return how many rows are left for the model."""
        logs = self._logs
        journal.take_over()
        missing = journal.claim(self._examples(logs))
        # Once a log has grown, its sample holds other rows, so answers for the log's other rows are allowed.
        # But a shorter result must never take the place of a longer one.
        is_new_sample = journal.earlier_lines <= len(logs) < logs.total
        journal.check_unclaimed(self._examples(Logs(logs.files)) if is_new_sample else ())
        return missing

    def _examples(self, items: Iterable[Item]) -> Iterator[Example]:
        """Yield the rows that can be checked, and refuse a --by with too many values on the way."""
        groups = set()
        for item in items:
            groups.add(item.group)
            if len(groups) > MOST_GROUPS:
                flags = " ".join(f"--by {column}" for column in self._logs.by)
                raise InputError(f"{flags} gives more than {MOST_GROUPS:,} values")
            if isinstance(item.example, Example):
                yield item.example

    async def _fault_on_a_trivial_row(self) -> str | None:
        """Return the end of the breaker's message if even a trivial row fails."""
        found = await self._checker.probe()
        if found.failure == "request":
            return "on a trivial row too"
        if found.failure == "too_long":
            return "--max-tokens leaves no room"
        return None


def has_begun(out: Path) -> bool:
    """Tell whether a job has written to `out` or to its journal."""
    return out.exists() or journal_path(out).exists()


def _origin_of(checker: Checker) -> Origin:
    current, *earlier = checker.settings
    digests = [json_hash(settings)[:8] for settings in (current, *earlier)]
    without_model = {name: value for name, value in current.items() if name != "model"}
    return Origin.of(checker.options, without_model, digests)


def _describe_row(item: Item, total: int) -> JsonObject:
    """Return the fields of a line that say which row it is for.

    With `position` and `total` on every line, no part of a result can pass for the whole.
    """
    source = None
    if isinstance(item.example, Example):
        source = item.example.source_id or source_of(item.example.context)
    fields = {
        "format_version": FORMAT_VERSION,
        "file": item.file,
        "row": item.number,
        "id": item.id,
        "conversation": item.conversation,
        "turn": item.turn,
        "choice": item.choice,
        "group": item.group,
        "source_id": source,
        "position": item.position,
        "total": total,
        "ungrounded": is_ungrounded(item.example) or None,
    }
    return {name: value for name, value in fields.items() if value is not None}
