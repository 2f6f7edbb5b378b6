"""Tells whether the rate of flagged rows differs between two results of `sopo detect`, without labels."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sopo.core.proportions import FEWEST_UNITS
from sopo.detect.rates.chance import Context, Sides, p_by_rows, p_of_change, total
from sopo.detect.rates.conversations import ConversationRate, pool_turns
from sopo.detect.rates.rate import UNSEEN, Difference, Rate, RateSummary
from sopo.detect.rates.verdicts import Verdict

Contexts = Mapping[str, Context]  # by their source
Change = Literal["rose", "fell", "none", "unknown"]

SIGNIFICANT = 0.05
# A rate leaps if it grows by this much and by this factor, and chance among single rows cannot explain it.
_LEAP = 0.2
_LEAP_FACTOR = 10
_LEAP_P = 1e-6


@dataclass(frozen=True, kw_only=True)
class FileRate(RateSummary):
    conversations: ConversationRate | None


@dataclass(frozen=True, kw_only=True)
class RateChange:
    old: FileRate
    new: FileRate
    difference: Difference
    change: Change
    contexts: int  # in the file that has fewer
    paired_contexts: int


def compare_rates(old: Sequence[Verdict], new: Sequence[Verdict]) -> RateChange:
    """Compares two results that both have checked rows.

    The units are contexts and whole conversations. Those of the two files are paired where they can be.
    """
    old, old_conversations = pool_turns(old)
    new, new_conversations = pool_turns(new)
    old_rate, old_contexts = _count(old)
    new_rate, new_contexts = _count(new)
    partners = _find_partners(old, new)

    change, p = judge_change(old_contexts, new_contexts, partners)
    if change == "none" and _has_leapt(old_contexts, new_contexts):
        change = "unknown"  # A few large contexts cannot show a rise, but a leap must not pass the gate.

    matched = _under_partners(new_contexts, partners)
    interval = new_rate.interval_of_rise(old_rate, _correlation(old_contexts, matched))
    return RateChange(
        old=FileRate(**vars(old_rate.summary()), conversations=old_conversations),
        new=FileRate(**vars(new_rate.summary()), conversations=new_conversations),
        difference=Difference(value=new_rate.value - old_rate.value, interval=interval, p=p),
        change=change,
        contexts=min(len(old_contexts), len(new_contexts)),
        paired_contexts=len(old_contexts.keys() & matched.keys()),
    )


def judge_change(old: Contexts, new: Contexts, partners: Mapping[str, str]) -> tuple[Change, float]:
    """Returns the change and its p-value.

    Pairs are blind to contexts that came or went. So if only some contexts pair off, the files are also
    tested without pairs, and the smaller p-value is doubled, which is Bonferroni's correction.
    """
    difference = _rate_of(new) - _rate_of(old)
    sides = _paired(old, _under_partners(new, partners))
    p = p_of_change(sides, difference)
    if 0 < sides.pairs.total() < max(len(old), len(new)):
        unpaired_p = p_of_change(_unpaired(old, new), difference)
        p = min(2 * p, 2 * unpaired_p, 1.0)

    if min(len(old), len(new)) < FEWEST_UNITS:
        return "unknown", p
    if p >= SIGNIFICANT:
        return "none", p
    if difference > 0:
        return "rose", p
    return "fell", p


def _count(verdicts: Sequence[Verdict]) -> tuple[Rate, Contexts]:
    """Returns the rate, and the contexts that have a row in it."""
    rate = Rate()
    contexts: dict[str, Context] = {}
    for verdict in verdicts:
        contexts[verdict.source] = rate.add(verdict.outcome, contexts.get(verdict.source, UNSEEN))
    return rate, {source: context for source, context in contexts.items() if context.rows}


def _rate_of(contexts: Contexts) -> float:
    return total(Counter(contexts.values())).rate


def _find_partners(old: Sequence[Verdict], new: Sequence[Verdict]) -> dict[str, str]:
    """Maps each context that only the new file has to the context that one of its ids had in the old file.

    Several may find the same partner, as after a change of retriever. Unrelated logs have the same row
    numbers, and pooling their contexts would make false alarms, so a row number finds only a free partner.
    """
    old_source_by_id = {verdict.id: verdict.source for verdict in old if verdict.outcome != "error"}
    old_sources = {verdict.source for verdict in old}
    taken = {verdict.source for verdict in new}
    partners: dict[str, str] = {}
    for verdict in new:
        partner = old_source_by_id.get(verdict.id)
        if partner is None or verdict.outcome == "error":
            continue
        needs_partner = verdict.source not in old_sources and verdict.source not in partners
        if needs_partner and (verdict.has_own_id or partner not in taken):
            partners[verdict.source] = partner
            taken.add(partner)
    return partners


def _under_partners(new: Contexts, partners: Mapping[str, str]) -> Contexts:
    """Returns the new contexts under their partners' sources. Those with the same partner become one."""
    matched: dict[str, Context] = {}
    for source, context in new.items():
        partner = partners.get(source, source)
        earlier = matched.get(partner, UNSEEN)
        matched[partner] = Context(earlier.rows + context.rows, earlier.flags + context.flags)
    return matched


def _paired(old: Contexts, new: Contexts) -> Sides:
    return Sides(
        old=Counter(context for source, context in old.items() if source not in new),
        new=Counter(context for source, context in new.items() if source not in old),
        pairs=Counter((old[source], new[source]) for source in old.keys() & new.keys()),
    )


def _unpaired(old: Contexts, new: Contexts) -> Sides:
    return Sides(old=Counter(old.values()), new=Counter(new.values()))


def _has_leapt(old: Contexts, new: Contexts) -> bool:
    """Tells whether the rate leapt, in the whole file or in the contexts that both files have."""
    if _is_leap(old, new):
        return True
    shared = old.keys() & new.keys()
    if not shared:
        return False
    return _is_leap({source: old[source] for source in shared}, {source: new[source] for source in shared})


def _is_leap(old: Contexts, new: Contexts) -> bool:
    before, after = _rate_of(old), _rate_of(new)
    is_large = after >= max(before + _LEAP, before * _LEAP_FACTOR)
    return is_large and p_by_rows(_unpaired(old, new), direction=1) < _LEAP_P


def _correlation(old: Contexts, new: Contexts) -> float:
    """Returns the correlation between the errors of the two rates, which paired contexts cause."""
    before, after = _surplus(old), _surplus(new)
    scale = math.hypot(*before.values()) * math.hypot(*after.values())
    if not scale:
        return 0.0
    product = math.fsum(before[source] * after[source] for source in before.keys() & after.keys())
    if product > 0:
        product = max(product - 0.5, 0.0)  # Newcombe's correction for continuity
    return product / scale


def _surplus(contexts: Contexts) -> dict[str, float]:
    """Returns each context's flags beyond those that the file's rate would give it."""
    rate = _rate_of(contexts)
    return {source: context.flags - context.rows * rate for source, context in contexts.items()}
