"""A rate of flagged rows, with an interval that allows for rows which share a context."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from sopo.core.assertions import assertion_spans
from sopo.core.detection import Status
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.proportions import FEWEST_UNITS, Count, newcombe, wilson
from sopo.core.store import Store
from sopo.data.fields import NoContext
from sopo.detect.rates.chance import Context, total

Outcome = Status | Literal["ungrounded"]
Interval = tuple[float, float]
UNSEEN = Context(rows=0, flags=0)


def is_ungrounded(row: Example | InputError) -> bool:
    """Tells whether a row makes claims though nothing was retrieved. It fails, and counts as flagged."""
    return isinstance(row, NoContext) and bool(assertion_spans(row.response))


@dataclass(frozen=True, kw_only=True)
class RateSummary:
    rows: int
    checked: int
    failed: int  # This includes the ungrounded rows.
    hallucinated: int
    ungrounded: int
    rate: float | None  # (hallucinated + ungrounded) / (checked + ungrounded), or None without such rows
    interval: Interval | None  # 95%


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One rate less another."""

    value: float
    interval: Interval
    p: float


@dataclass
class Rate:
    """Counts rows by their outcome, and contexts by their numbers of rows and flags."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    contexts: Counter[Context] = field(default_factory=Counter)

    def add(self, outcome: Outcome, context: Context) -> Context:
        """Counts a row. It takes the row's context as counted so far, and returns it with the row."""
        self.outcomes[outcome] += 1
        if outcome == "error":
            return context
        is_flagged = outcome != "clean"
        grown = Context(context.rows + 1, context.flags + int(is_flagged))
        self.contexts[grown] += 1
        self.contexts[context] -= 1
        if self.contexts[context] <= 0:
            del self.contexts[context]
        return grown

    @property
    def value(self) -> float:
        return total(self.contexts).rate

    def summary(self) -> RateSummary:
        outcomes = self.outcomes
        return RateSummary(
            rows=outcomes.total(),
            checked=outcomes["hallucinated"] + outcomes["clean"],
            failed=outcomes["error"] + outcomes["ungrounded"],
            hallucinated=outcomes["hallucinated"],
            ungrounded=outcomes["ungrounded"],
            rate=self.value if self.contexts else None,
            interval=wilson(*self._independent_sample()) if self.contexts else None,
        )

    def interval_of_rise(self, base: "Rate", correlation: float = 0.0) -> Interval:
        """Returns the 95% interval of this rate less `base`. Paired rows give the two a `correlation`."""
        old = base._independent_sample(is_compared=True)
        new = self._independent_sample(is_compared=True)
        return newcombe(old, new, correlation)

    def _independent_sample(self, is_compared: bool = False) -> Count:
        """Returns the flags and rows of a sample that says as much as this one, but shares no context."""
        rows, flags = total(self.contexts)
        # The design effect is the number of these rows that say as much as one independent row.
        # It is largest if the rows of each context all agree, which is assumed where it cannot be measured.
        largest_effect = sum(count * kind.rows**2 for kind, count in self.contexts.items()) / rows
        units = rows / largest_effect
        effect = largest_effect
        if units >= FEWEST_UNITS and 0 < flags < rows:
            effect = min(max(self._measured_effect(), 1), largest_effect)
        if is_compared and units >= FEWEST_UNITS and largest_effect > 1:
            # Few contexts measure the effect loosely. This factor is about Korn and Graubard's (t / z)².
            effect *= 1 + 3 / (units - 1)
        return flags / effect, rows / effect

    def _measured_effect(self) -> float:
        """Returns the spread of the contexts' flags, as a multiple of that of independent rows."""
        whole = total(self.contexts)
        spread = 0.0
        for kind, count in self.contexts.items():
            distance = kind.flags - whole.rate * kind.rows
            # A large context draws the rate towards its own, so its distance counts for more.
            spread += count * distance**2 / (1 - kind.rows / whole.rows)
        return spread / (whole.rows * whole.rate * (1 - whole.rate))


def count_on_disk(rate: Rate, outcome: Outcome, contexts: Store, key: object) -> None:
    """Adds a row to a rate whose contexts are kept in a Store. `key` names the row's context there."""
    stored = contexts.get(key)
    context = Context(*stored["counts"]) if stored else UNSEEN
    contexts.remember({"key": key, "counts": rate.add(outcome, context)})
