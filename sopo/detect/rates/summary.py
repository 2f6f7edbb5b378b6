"""The rates of a batch, which `sopo detect --json` prints, with the tests between its groups."""

from dataclasses import dataclass

from sopo.core.proportions import holm
from sopo.detect.rates.chance import DRAWS, Sides, p_of_change
from sopo.detect.rates.conversations import ConversationRate
from sopo.detect.rates.periods import Period, first_day, split_period
from sopo.detect.rates.rate import Difference, Rate, RateSummary

_DRAWS_A_TEST = 200  # With fewer, no p-value could be small enough to survive Holm's correction.


@dataclass(frozen=True, kw_only=True)
class CorrectedDifference(Difference):
    p_holm: float  # corrected for the tests of all the columns


@dataclass(frozen=True, kw_only=True)
class GroupRate(RateSummary):
    difference: CorrectedDifference | None  # from the column's base
    start: str | None  # the first day of a period


@dataclass(frozen=True, kw_only=True)
class ColumnRates:
    """The rates by one `--by` column."""

    base: str  # the value with the most checked rows
    period: Period | None
    values: dict[str, GroupRate]  # by name, or in the order of time


@dataclass(frozen=True, kw_only=True)
class Summary(RateSummary):
    windowed: int  # the rows whose context was read in several windows
    failures: dict[str, int]
    groups: dict[str, RateSummary]  # by all the columns together
    by: dict[str, ColumnRates]
    conversations: ConversationRate | None


def compare_groups(columns: dict[str, dict[str, Rate]]) -> dict[str, ColumnRates]:
    """Tests each value of each column against that column's base, and corrects for all those tests."""
    draws = max(DRAWS, _DRAWS_A_TEST * sum(len(rates) for rates in columns.values()))
    bases = {column: _most_checked(rates) for column, rates in columns.items()}

    differences: dict[tuple[str, str], Difference] = {}
    for column, rates in columns.items():
        base = rates[bases[column]]
        for name, rate in sorted(rates.items()):
            if rate is not base and rate.contexts and base.contexts:
                differences[column, name] = _difference(base, rate, draws)

    p_values = holm([difference.p for difference in differences.values()])
    corrected = {
        key: CorrectedDifference(**vars(difference), p_holm=p)
        for (key, difference), p in zip(differences.items(), p_values, strict=True)
    }

    results = {}
    for column, rates in columns.items():
        _, period = split_period(column)
        starts = {name: first_day(name, period) if period else None for name in rates}
        values = {}
        for name in sorted(rates, key=lambda name: (starts[name] is None, name)):
            difference = corrected.get((column, name))
            values[name] = GroupRate(**vars(rates[name].summary()), difference=difference, start=starts[name])
        results[column] = ColumnRates(base=bases[column], period=period, values=values)
    return results


def _most_checked(rates: dict[str, Rate]) -> str:
    return max(sorted(rates), key=lambda name: rates[name].summary().checked)


def _difference(base: Rate, rate: Rate, draws: int) -> Difference:
    rise = rate.value - base.value
    p = p_of_change(Sides(base.contexts, rate.contexts), rise, draws)
    return Difference(value=rise, interval=rate.interval_of_rise(base), p=p)
