"""A rate of flagged rows, whose interval allows for rows that share a context."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from sopo.core.assertions import assertion_spans
from sopo.core.detection import Status
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS, Count, newcombe, wilson
from sopo.data.fields import NoContext
from sopo.detect.rates.chance import Context, total

# A row is ungrounded if it makes claims though nothing was retrieved. It fails, and it counts as flagged.
Outcome = Status | Literal["ungrounded"]
UNSEEN = Context(0, 0)


def is_ungrounded(row: Example | InputError) -> bool:
    return isinstance(row, NoContext) and bool(assertion_spans(row.response))


@dataclass
class Rate:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    contexts: Counter[Context] = field(default_factory=Counter)  # how many there are of each kind

    def add(self, outcome: Outcome, context: Context) -> Context:
        """Takes this row's context as it has been counted so far, and returns it with the row."""
        self.outcomes[outcome] += 1
        if outcome == "error":
            return context
        grown = Context(context.rows + 1, context.flags + (outcome != "clean"))
        self.contexts[grown] += 1
        self.contexts[context] -= 1
        if self.contexts[context] <= 0:
            del self.contexts[context]
        return grown

    def summary(self) -> JsonObject:
        outcomes = self.outcomes
        return {
            "rows": outcomes.total(),
            "checked": outcomes["hallucinated"] + outcomes["clean"],
            "failed": outcomes["error"] + outcomes["ungrounded"],
            "hallucinated": outcomes["hallucinated"],
            "ungrounded": outcomes["ungrounded"],
            "rate": total(self.contexts).rate if self.contexts else None,
            "interval": wilson(*self._independent()) if self.contexts else None,
        }

    def rise_from(self, base: "Rate", correlation: float = 0.0) -> JsonObject:
        """Both have a rate. `correlation` is that of the two rates, where their rows are paired."""
        old, new = base._independent(is_compared=True), self._independent(is_compared=True)
        value = total(self.contexts).rate - total(base.contexts).rate
        return {"value": value, "interval": newcombe(old, new, correlation)}

    def _independent(self, is_compared: bool = False) -> Count:
        """The flags and rows of a sample that would say as much, if no rows shared a context."""
        rows, flags = total(self.contexts)
        # If a context's rows all agree, this many say as much as one, and the contexts are worth `units`.
        most = sum(count * kind.rows**2 for kind, count in self.contexts.items()) / rows
        worth, units = most, rows / most
        if units >= FEWEST_UNITS and 0 < flags < rows:
            worth = min(max(self._design_effect(flags / rows, rows), 1), most)
        if is_compared and units >= FEWEST_UNITS and most > 1:
            # Few contexts measure their effect loosely. This is about (t / z)², as Korn and Graubard use.
            worth *= 1 + 3 / (units - 1)
        return flags / worth, rows / worth

    def _design_effect(self, rate: float, rows: int) -> float:
        """A large context draws the rate towards its own, so its distance from that counts for more."""
        spread = sum(
            count * (kind.flags - rate * kind.rows) ** 2 / (1 - kind.rows / rows)
            for kind, count in self.contexts.items()
        )
        return spread / (rows * rate * (1 - rate))
