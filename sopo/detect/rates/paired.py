"""Whether the rate of flagged rows differs between two results of `sopo detect`. It needs no labels."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import Table
from sopo.detect.rates.chance import Context, Sides, p_by_rows, p_of_change, total
from sopo.detect.rates.rate import UNSEEN, Rate
from sopo.detect.rates.tally import RATE_HEADER, difference_cells, rate_cells, ungrounded_note
from sopo.detect.rates.verdicts import Verdict

Contexts = Mapping[str, Context]  # by their source

_SIGNIFICANT = 0.05
# A leap: the rate grows by this much and by this factor, and chance among single rows cannot explain it.
_LEAP, _LEAP_FACTOR, _LEAP_P = 0.2, 10, 1e-6


def compare_rates(old: Sequence[Verdict], new: Sequence[Verdict]) -> JsonObject:
    """Both have checked rows. Contexts are the units, and the two files' are paired where they can be."""
    (before, old_contexts), (after, new_contexts) = _count(old), _count(new)
    partners = _partners(old, new)
    change, p = judge_change(old_contexts, new_contexts, partners)
    if change == "none" and _has_leapt(old_contexts, new_contexts):
        change = "unknown"  # a few large contexts cannot show a rise, but this must not pass for none
    matched = _matched(new_contexts, partners)
    return {
        "old": before.summary(),
        "new": after.summary(),
        "difference": after.rise_from(before, _correlation(old_contexts, matched)) | {"p": p},
        "change": change,
        "contexts": min(len(old_contexts), len(new_contexts)),
        "paired_contexts": len(old_contexts.keys() & matched.keys()),
    }


def judge_change(old: Contexts, new: Contexts, partners: Mapping[str, str]) -> tuple[str, float]:
    """The change, which is `rose`, `fell`, `none` or `unknown`, and its p-value.

    Pairs are blind to contexts that came or went. So if only some contexts pair off, the files are also
    tested without pairs, and the smaller p-value is doubled, which is Bonferroni's correction.
    """
    difference = _total(new).rate - _total(old).rate
    sides = _paired(old, _matched(new, partners))
    p = p_of_change(sides, difference)
    if 0 < sides.pairs.total() < max(len(old), len(new)):
        p = min(2 * p, 2 * p_of_change(_unpaired(old, new), difference), 1.0)
    if min(len(old), len(new)) < FEWEST_UNITS:
        return "unknown", p
    if p < _SIGNIFICANT:
        return "rose" if difference > 0 else "fell", p
    return "none", p


def _paired(old: Contexts, new: Contexts) -> Sides:
    return Sides(
        old=Counter(context for source, context in old.items() if source not in new),
        new=Counter(context for source, context in new.items() if source not in old),
        pairs=Counter((old[source], new[source]) for source in old.keys() & new.keys()),
    )


def _unpaired(old: Contexts, new: Contexts) -> Sides:
    return Sides(old=Counter(old.values()), new=Counter(new.values()))


def _has_leapt(old: Contexts, new: Contexts) -> bool:
    """Whether the whole file, or the contexts that both files have, went from next to no flags to many."""
    if _is_leap(old, new):
        return True
    shared = old.keys() & new.keys()
    old, new = ({source: side[source] for source in shared} for side in (old, new))
    return bool(shared) and _is_leap(old, new)


def _is_leap(old: Contexts, new: Contexts) -> bool:
    before, after = _total(old).rate, _total(new).rate
    is_large = after >= max(before + _LEAP, before * _LEAP_FACTOR)
    return is_large and p_by_rows(_unpaired(old, new), 1) < _LEAP_P


def _partners(old: Sequence[Verdict], new: Sequence[Verdict]) -> dict[str, str]:
    """For each context that only the new file has, the context that one of its ids had in the old file.

    Several may find the same partner, as after a change of retriever. Unrelated logs have the same row
    numbers, and pooling their contexts would make false alarms, so a row number finds only a free partner.
    """
    sources = {verdict.id: verdict.source for verdict in old if verdict.outcome != "error"}
    known, taken = {verdict.source for verdict in old}, {verdict.source for verdict in new}
    partners = dict[str, str]()
    for verdict in new:
        partner = sources.get(verdict.id)
        if partner is None or verdict.outcome == "error":
            continue
        needs_partner = verdict.source not in known and verdict.source not in partners
        if needs_partner and (verdict.has_own_id or partner not in taken):
            partners[verdict.source] = partner
            taken.add(partner)
    return partners


def _matched(new: Contexts, partners: Mapping[str, str]) -> Contexts:
    """The new contexts under their partners' sources. Those with the same partner become one."""
    matched = dict[str, Context]()
    for source, context in new.items():
        partner = partners.get(source, source)
        rows, flags = matched.get(partner, UNSEEN)
        matched[partner] = Context(rows + context.rows, flags + context.flags)
    return matched


def _count(verdicts: Sequence[Verdict]) -> tuple[Rate, Contexts]:
    rate, contexts = Rate(), dict[str, Context]()
    for verdict in verdicts:
        contexts[verdict.source] = rate.add(verdict.outcome, contexts.get(verdict.source, UNSEEN))
    return rate, {source: context for source, context in contexts.items() if context.rows}


def _total(contexts: Contexts) -> Context:
    return total(Counter(contexts.values()))


def _correlation(old: Contexts, new: Contexts) -> float:
    """Of the two rates' errors, less Newcombe's half a row, without which equal files would differ."""
    before, after = _surplus(old), _surplus(new)
    product = math.fsum(before[source] * after[source] for source in before.keys() & after.keys())
    scale = math.hypot(*before.values()) * math.hypot(*after.values())
    return (product - min(max(product, 0.0), 0.5)) / scale if scale else 0.0


def _surplus(contexts: Contexts) -> dict[str, float]:
    """Each context's flags beyond those that the file's rate would give it."""
    rate = _total(contexts).rate
    return {source: flags - rows * rate for source, (rows, flags) in contexts.items()}


def change_table(names: Sequence[str], result: JsonObject) -> Table:
    rows = [
        [names[0], *rate_cells(result["old"]), *difference_cells(None, "p")],
        [names[1], *rate_cells(result["new"]), *difference_cells(result["difference"], "p")],
    ]
    note = {
        "rose": "The rate rose by more than chance explains.",
        "fell": "The rate fell by more than chance explains.",
        "none": "No change is shown, though any within the interval is possible.",
        "unknown": "The difference rests on too few contexts to tell it from chance.",
    }[result["change"]]
    note += f" Contexts that are paired: {result['paired_contexts']:,}."
    note += ungrounded_note(result["old"], result["new"])
    if changes := "; ".join(result["detector_changes"]):
        note += f" The files are from different detectors or settings, which may be the cause: {changes}."
    header = ["", *RATE_HEADER, "difference", "its interval", "p"]
    return Table("change", "Flag rate", header, rows, note)
