"""Counts the flag rate of a batch and of its groups, on disk, so that memory does not grow with the batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sopo.core.detection import Detection
from sopo.core.store import Store
from sopo.detect.logs import Item
from sopo.detect.rates.conversations import Conversations
from sopo.detect.rates.rate import Rate, count_on_disk
from sopo.detect.rates.summary import Summary, compare_groups
from sopo.detect.rates.verdicts import Verdict, verdict_of

_FAILURES_KEPT = 3


class Tally:
    """Takes a batch's rows in any order, and then gives their summary."""

    def __init__(self, by: Sequence[str] = ()) -> None:
        self._by = by
        self._whole = Rate()
        self._crossed: dict[str, Rate] = defaultdict(Rate)
        self._columns: dict[str, dict[str, Rate]] = {column: defaultdict(Rate) for column in by}
        self._contexts = Store()
        self._conversations = Conversations()
        self._waiting_turns = Store()  # A turn can be counted only when its conversation is whole.
        self._windowed = 0
        self._failures: Counter[str] = Counter()
        self._failed: dict[int, tuple[str, Detection]] = {}
        self._summary: Summary | None = None

    def add(self, item: Item, detection: Detection) -> None:
        verdict = verdict_of(item, detection)
        if verdict.conversation is None:
            self._count(verdict, item.groups)
        else:
            self._conversations.add(verdict, item.position)
            self._waiting_turns.remember({"key": item.position, "verdict": verdict, "groups": item.groups})

        if detection.failure:
            self._failures[detection.failure] += 1
            self._failed[item.position] = item.id, detection
            if len(self._failed) > _FAILURES_KEPT:
                del self._failed[max(self._failed)]
        elif detection.windows > 1:
            self._windowed += 1

    @property
    def failed(self) -> list[tuple[str, Detection]]:
        """The first rows that failed, each with its id."""
        return [self._failed[position] for position in sorted(self._failed)]

    def summary(self) -> Summary:
        """Returns the rates. The first call ends the counting."""
        if self._summary is None:
            for turn in self._waiting_turns:
                self._count(Verdict(*turn["verdict"]), turn["groups"])
            crossed = self._crossed if len(self._by) != 1 else self._columns[self._by[0]]
            self._summary = Summary(
                **vars(self._whole.summary()),
                windowed=self._windowed,
                failures=dict(self._failures.most_common()),
                groups={name: crossed[name].summary() for name in sorted(crossed)},
                by=compare_groups(self._columns),
                conversations=self._conversations.summary(),
            )
        return self._summary

    def _count(self, verdict: Verdict, groups: Sequence[str]) -> None:
        source, outcome = self._conversations.source_of(verdict), verdict.outcome
        count_on_disk(self._whole, outcome, self._contexts, key=source)
        for column, value in zip(self._by, groups, strict=True):
            count_on_disk(self._columns[column][value], outcome, self._contexts, key=[source, column, value])
        if len(groups) > 1:
            name = " / ".join(groups)
            count_on_disk(self._crossed[name], outcome, self._contexts, key=[source, name])
