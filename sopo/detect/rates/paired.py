"""Whether the rate of flagged rows differs between two results of `sopo detect`. It needs no labels."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from sopo.core.files import Row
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


def compare_rates(old: Sequence[Verdict], new: Sequence[Verdict]) -> Row:
    """Both have checked rows. Contexts are the units, and the two files' are paired where they can be."""
    (before, old_contexts), (after, new_contexts) = _count(old, {}), _count(new, _partners(old, new))
    change, p = judge_change(old_contexts, new_contexts)
    if change == "none" and _has_leapt(old_contexts, _count(new, {})[1]):
        change = "unknown"  # a few large contexts cannot show a rise, but this must not pass for none
    return {
        "old": before.summary(),
        "new": after.summary(),
        "difference": after.rise_from(before, _correlation(old_contexts, new_contexts)) | {"p": p},
        "change": change,
        "contexts": min(len(old_contexts), len(new_contexts)),
        "paired_contexts": len(old_contexts.keys() & new_contexts.keys()),
    }


def judge_change(old: Contexts, new: Contexts) -> tuple[str, float]:
    """The change, which is `rose`, `fell`, `none` or `unknown`, and its p-value."""
    sides = Sides(
        old=Counter(context for source, context in old.items() if source not in new),
        new=Counter(context for source, context in new.items() if source not in old),
        pairs=Counter((old[source], new[source]) for source in old.keys() & new.keys()),
    )
    before, after = (total(Counter(each.values())).rate for each in (old, new))
    p = p_of_change(sides, after - before)
    if min(len(old), len(new)) < FEWEST_UNITS:
        return "unknown", p
    if p < _SIGNIFICANT:
        return "rose" if after > before else "fell", p
    return "none", p


def _has_leapt(old: Contexts, new: Contexts) -> bool:
    """Whether the contexts that are in both files went from next to no flags to many."""
    shared = old.keys() & new.keys()
    if not shared:
        return False
    before, after = (total(Counter(each[source] for source in shared)).rate for each in (old, new))
    sides = Sides(pairs=Counter((old[source], new[source]) for source in shared))
    return after >= max(before + _LEAP, before * _LEAP_FACTOR) and p_by_rows(sides, 1) < _LEAP_P


def _partners(old: Sequence[Verdict], new: Sequence[Verdict]) -> dict[str, str]:
    """A context that only the new file has, as after a change of retriever, finds its partner by an id."""
    sources = {verdict.id: verdict.source for verdict in old if verdict.outcome != "error"}
    free = set(sources.values()) - {verdict.source for verdict in new}
    taken, partners = set(sources.values()) - free, dict[str, str]()
    for name, _, source in new:
        if sources.get(name) in free and source not in taken:
            partners[source] = sources[name]
            free.remove(sources[name])
            taken.add(source)
    return partners


def _count(verdicts: Sequence[Verdict], partners: Mapping[str, str]) -> tuple[Rate, Contexts]:
    rate, contexts = Rate(), dict[str, Context]()
    for verdict in verdicts:
        source = partners.get(verdict.source, verdict.source)
        contexts[source] = rate.add(verdict.outcome, contexts.get(source, UNSEEN))
    return rate, {source: context for source, context in contexts.items() if context.rows}


def _correlation(old: Contexts, new: Contexts) -> float:
    """Of the two rates' errors, less Newcombe's half a row, without which equal files would differ."""
    before, after = _surplus(old), _surplus(new)
    product = math.fsum(before[source] * after[source] for source in before.keys() & after.keys())
    scale = math.hypot(*before.values()) * math.hypot(*after.values())
    return (product - min(max(product, 0.0), 0.5)) / scale if scale else 0.0


def _surplus(contexts: Contexts) -> dict[str, float]:
    """Each context's flags beyond those that the file's rate would give it."""
    rate = total(Counter(contexts.values())).rate
    return {source: flags - rows * rate for source, (rows, flags) in contexts.items()}


def change_table(names: Sequence[str], result: Row) -> Table:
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
