"""A rate of flagged rows, whose interval allows for rows that share a context."""

from collections import Counter
from dataclasses import dataclass, field

from sopo.core.files import Row
from sopo.core.proportions import FEWEST_UNITS, Count, fisher, newcombe, newcombe_p, wilson


@dataclass
class Rate:
    statuses: Counter[str] = field(default_factory=Counter)
    # Over the contexts: their number, and the sums of rows², rows times flags, and flags².
    _contexts: int = 0
    _rows_squared: int = 0
    _products: int = 0
    _flags_squared: int = 0

    def add(self, status: str, rows: int, flags: int) -> tuple[int, int]:
        """Takes the checked rows and the flags of this row's context so far, and returns them with it."""
        self.statuses[status] += 1
        new_rows, new_flags = rows + (status != "error"), flags + (status == "hallucinated")
        self._contexts += bool(new_rows) - bool(rows)
        self._rows_squared += new_rows**2 - rows**2
        self._products += new_rows * new_flags - rows * flags
        self._flags_squared += new_flags**2 - flags**2
        return new_rows, new_flags

    def summary(self) -> Row:
        flagged = self.statuses["hallucinated"]
        checked = flagged + self.statuses["clean"]
        return {
            "rows": self.statuses.total(),
            "checked": checked,
            "failed": self.statuses["error"],
            "hallucinated": flagged,
            "rate": flagged / checked if checked else None,
            "interval": wilson(*self._independent()) if checked else None,
        }

    def rise_from(self, base: "Rate", correlation: float = 0.0) -> Row:
        """Both have checked rows. `correlation` is that of the two rates, where their rows are paired."""
        old, new = base._independent(is_tested=True), self._independent(is_tested=True)
        p = newcombe_p(old, new, correlation)
        fewer, more = sorted((base._contexts, self._contexts))
        if fewer < max(FEWEST_UNITS, more / 2):  # Wilson makes too much of a stray flag in the smaller one
            p = max(p, fisher(old, new))
        return {
            "value": self.summary()["rate"] - base.summary()["rate"],
            "interval": newcombe(old, new, correlation),
            "p": p,
        }

    def _independent(self, is_tested: bool = False) -> Count:
        """The flags and rows of a sample that would say as much, if no rows shared a context."""
        flagged = self.statuses["hallucinated"]
        checked = flagged + self.statuses["clean"]
        worth = self._design_effect(flagged / checked, checked)
        if is_tested and FEWEST_UNITS <= self._contexts < checked:
            # Few contexts measure their effect loosely. This is about (t / z)², as Korn and Graubard use.
            worth *= 1 + 3 / (self._contexts - 1)
        return flagged / worth, checked / worth

    def _design_effect(self, rate: float, checked: int) -> float:
        """Rows that say as much as one independent row. Where that cannot be measured, a context's all do."""
        most = self._rows_squared / checked
        if self._contexts < FEWEST_UNITS or rate in (0, 1):
            return most
        spread = self._flags_squared - 2 * rate * self._products + rate**2 * self._rows_squared
        measured = self._contexts / (self._contexts - 1) * spread / (checked * rate * (1 - rate))
        return min(max(measured, 1), most)
