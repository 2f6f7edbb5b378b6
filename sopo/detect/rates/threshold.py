"""Chooses the threshold for a wanted false-alarm rate, from the scores of rows that are known to be good.

The rate on new rows of the same kind should be at most the wanted one, with 95% confidence. So fewer of
these rows are left above the threshold than the wanted rate, and the fewer the smaller the sample is.
This is the rule of order statistics in Neyman-Pearson classification.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.detect.logs import Item
from sopo.detect.rates.conversations import pool_turns
from sopo.detect.rates.verdicts import Verdict, verdict_of

_RISK = 0.05  # the chance that the rate on new rows is above the wanted one
_DECIMALS = 6
_LABEL_COLUMNS = ("spans", "hallucination_labels")


@dataclass(frozen=True, kw_only=True)
class Threshold:
    value: float
    wanted: float  # the false-alarm rate
    rows: int
    independent_rows: int  # how many rows without a shared context or conversation would say as much
    flagged: int  # the rows that are flagged at this threshold
    left_out: int  # the rows that are labelled as hallucinated


class GoodRows:
    """Gathers the scores of a batch as it is checked."""

    def __init__(self, wanted: float, most_rows: int) -> None:
        """Refuses at once if even `most_rows` independent rows would be too few."""
        _check_enough(wanted, most_rows, independent_rows=most_rows)
        self._wanted = wanted
        self._scored: dict[int, tuple[float, Verdict]] = {}
        self._left_out = 0

    def add(self, item: Item, detection: Detection) -> None:
        if str(item.row.get("labelled_by")).startswith("model"):
            raise InputError(
                f"Row {item.id} was labelled by a model, so it is not known to be good. "
                "Set a threshold from rows that a person has checked."
            )
        if detection.status == "error":
            return
        if detection.score is None:
            raise InputError(
                "This detector gives no scores, so it has no threshold to set. "
                "Use a tagger or an entailment model, or let several answers vote with --samples."
            )
        if _is_labelled_hallucinated(item):
            self._left_out += 1
        else:
            self._scored[item.position] = detection.score, verdict_of(item, detection)

    def threshold(self) -> Threshold:
        in_order = [self._scored[position] for position in sorted(self._scored)]
        scores = [score for score, _ in in_order]
        verdicts, _ = pool_turns([verdict for _, verdict in in_order])
        independent_rows = count_independent([verdict.source for verdict in verdicts])
        value = lowest_threshold(scores, independent_rows, self._wanted)
        return Threshold(
            value=value,
            wanted=self._wanted,
            rows=len(scores),
            independent_rows=independent_rows,
            flagged=sum(score >= value for score in scores),
            left_out=self._left_out,
        )


def count_independent(sources: Sequence[str]) -> int:
    """Returns Kish's effective size of a sample in which the rows of each source may all agree.

    The few false alarms of a sample cannot show how alike a context's rows are, so the worst is assumed.
    """
    squares = sum(size**2 for size in Counter(sources).values())
    return len(sources) ** 2 // squares if sources else 0


def lowest_threshold(scores: Sequence[float], independent_rows: int, wanted: float) -> float:
    """Returns a threshold just above the highest score that must not be flagged."""
    _check_enough(wanted, len(scores), independent_rows)
    allowed = _allowed_alarms(len(scores), independent_rows, wanted)
    highest_passed = sorted(scores, reverse=True)[allowed]
    if highest_passed >= 1:
        raise InputError(
            f"{sum(score >= 1 for score in scores):,} of the {len(scores):,} rows have the highest possible "
            f"score, so no threshold keeps false alarms under {100 * wanted:g}%. "
            "Check that those rows are good, or ask for a higher rate."
        )
    return min(round(highest_passed + 10**-_DECIMALS, _DECIMALS), 1.0)


def _allowed_alarms(rows: int, independent_rows: int, wanted: float) -> int:
    """Returns the most false alarms among the rows that still rule out a rate above `wanted`."""
    from scipy.special import betainc  # SciPy is slow to import.

    def chance_of_at_most(alarms: int) -> float:
        """Returns the binomial distribution function, in a form that takes a fraction of an alarm."""
        scaled = alarms * independent_rows / rows
        return float(betainc(independent_rows - scaled, scaled + 1, 1 - wanted))

    alarms = 0
    while alarms + 1 < rows and chance_of_at_most(alarms + 1) <= _RISK:
        alarms += 1
    return alarms


def _check_enough(wanted: float, rows: int, independent_rows: int) -> None:
    """Refuses a sample so small that it could lack any false alarm though the rate is above `wanted`."""
    fewest = math.ceil(math.log(_RISK) / math.log1p(-wanted))
    if independent_rows >= fewest:
        return
    found = f"there are only {rows:,}"
    if independent_rows < rows:
        found = f"these {rows:,} count as {independent_rows:,}, since they share contexts or conversations"
    raise InputError(
        f"Keeping false alarms under {100 * wanted:g}% takes at least {fewest:,} good rows, and {found}. "
        "Add rows with other contexts, or ask for a higher rate."
    )


def _is_labelled_hallucinated(item: Item) -> bool:
    """Tells whether the row lists unsupported spans, as the review page's download does for some rows."""
    return any(item.row.get(column) not in (None, "", [], "[]") for column in _LABEL_COLUMNS)
