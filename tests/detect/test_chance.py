"""The gate, by seeded simulation. With `-s -m extra`, the whole grid prints the figures in the manual."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from sopo.detect.rates.chance import Context
from sopo.detect.rates.paired import compare_rates, judge_change
from sopo.detect.rates.verdicts import Verdict

SIZES = {
    "1 row": lambda draw, count: np.full(count, 1),
    "30 rows": lambda draw, count: np.full(count, 30),
    "300 rows": lambda draw, count: np.full(count, 300),
    "1 to 300 rows": lambda draw, count: np.exp(draw.uniform(0, np.log(301), count)).astype(int),
    "1 or 300 rows": lambda draw, count: np.where(draw.random(count) < 0.15, 300, 1),
}


def risks(draw, count, rate, do_differ):
    return draw.beta(2 * rate, 2 * (1 - rate), count) if do_differ and rate else np.full(count, rate)


def contexts(name, sizes, flags):
    return {f"{name}{n}": Context(*map(int, each)) for n, each in enumerate(zip(sizes, flags, strict=True))}


def share_that_fires(pairs, counts, sizes, rate, do_differ, is_paired, rise=0.0):
    """`counts` and `sizes` give the old file's and the new one's. Paired contexts keep their risk."""
    draw, changes = np.random.default_rng(0), Counter()
    for _ in range(pairs):
        old_rows, new_rows = (SIZES[size](draw, count) for count, size in zip(counts, sizes, strict=True))
        old_risks, new_risks = (risks(draw, count, rate, do_differ) for count in counts)
        if is_paired:
            new_rows, new_risks = old_rows if sizes[0] == sizes[1] else new_rows, old_risks
        old = contexts("old", old_rows, draw.binomial(old_rows, old_risks))
        new_flags = draw.binomial(new_rows, new_risks + rise * (1 - new_risks))
        new = contexts("old" if is_paired else "new", new_rows, new_flags)
        changes[judge_change(old, new, {})[0]] += 1
    return changes["rose"] / pairs


@pytest.mark.parametrize(
    ("counts", "sizes", "rate", "do_differ", "is_paired"),
    [
        ((6, 6), ["30 rows"] * 2, 0, False, True),
        ((6, 6), ["300 rows"] * 2, 0.25, False, True),
        ((10, 10), ["1 to 300 rows"] * 2, 0.25, True, False),
        ((30, 30), ["1 to 300 rows"] * 2, 0.01, True, False),
        ((30, 30), ["1 or 300 rows"] * 2, 0.25, True, False),
        ((300, 300), ["1 row"] * 2, 0.01, True, True),
        ((6, 6), ["300 rows", "1 row"], 0.9, False, True),
        ((10, 300), ["300 rows", "1 row"], 0.02, True, False),
        ((300, 6), ["300 rows", "1 row"], 0.01, False, False),
    ],
)
def test_the_gate_fires_on_at_most_one_in_twenty_equal_pairs(counts, sizes, rate, do_differ, is_paired):
    assert share_that_fires(400, counts, sizes, rate, do_differ, is_paired) <= 0.05


@pytest.mark.parametrize("new_name", ["old", "new"], ids=["paired", "unpaired"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("count", [6, 10, 300])
def test_the_gate_fires_whenever_three_rows_in_ten_of_each_context_come_to_be_flagged(count, size, new_name):
    draw = np.random.default_rng(0)
    for _ in range(1 if count > 10 else 5):
        rows = SIZES[size](draw, count)
        old, new = contexts("old", rows, 0 * rows), contexts(new_name, rows, np.ceil(0.3 * rows))
        assert judge_change(old, new, {})[0] == "rose"


def test_the_gate_finds_most_rises_from_a_quarter_to_a_half():
    assert share_that_fires(20, (30, 30), ["1 to 300 rows"] * 2, 0.25, True, True, rise=1 / 3) >= 0.9


@pytest.mark.extra
@pytest.mark.parametrize("is_paired", [True, False], ids=["paired", "unpaired"])
@pytest.mark.parametrize("count", [6, 10, 30, 300])
def test_the_whole_grid(count, is_paired):
    cells = product(SIZES, [(0, False), *product([0.01, 0.25], [False, True])])
    shares = [share_that_fires(500, [count] * 2, [size] * 2, *risk, is_paired) for size, risk in cells]
    uneven = [count] * 2, ["1 to 300 rows"] * 2
    plain = share_that_fires(50, *uneven, 0, False, is_paired, rise=0.3)
    slight = share_that_fires(50, *uneven, 0.25, True, is_paired, rise=0.15)
    print(f"\n{count} contexts, paired {is_paired}: mean {np.mean(shares):.1%}, worst {max(shares):.1%}")
    print(f"of rises from 0 to 30%: {plain:.0%}; from 25 to 36%: {slight:.0%}")
    assert max(shares) <= 0.05


OVERLAPS = ["added", "dropped", "replaced", "split"]


def partly_paired(draw, overlap, count, size, rate, do_differ):
    """Two equal files, as the arguments of `judge_change`. The smaller has `count` contexts."""
    rows, risk = SIZES[size](draw, 2 * count), risks(draw, 2 * count, rate, do_differ)
    old, new = (list(contexts("c", rows, draw.binomial(rows, risk)).items()) for _ in range(2))
    if overlap == "added":
        return dict(old[:count]), dict(new), {}
    if overlap == "dropped":
        return dict(old), dict(new[:count]), {}
    if overlap == "replaced":
        return dict(old[:count]), dict(new[count // 2 :][:count]), {}
    # Three rows in ten keep their id and their risk, and retrieve another context.
    moved = (0.3 * rows[:count]).astype(int)
    stayed = rows[:count] - moved
    kept = contexts("c", stayed, draw.binomial(stayed, risk[:count]))
    parts = contexts("part of c", moved, draw.binomial(moved, risk[:count]))
    parts = {name: part for name, part in parts.items() if part.rows}
    return dict(old[:count]), kept | parts, {name: name.removeprefix("part of ") for name in parts}


def share_of_partly_paired_that_fires(pairs, *case):
    draw = np.random.default_rng(0)
    return sum(judge_change(*partly_paired(draw, *case))[0] == "rose" for _ in range(pairs)) / pairs


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_the_gate_fires_on_at_most_one_in_twenty_equal_pairs_that_are_partly_paired(overlap):
    assert share_of_partly_paired_that_fires(200, overlap, 10, "1 to 300 rows", 0.25, True) <= 0.05


def test_many_small_contexts_are_no_rise_from_a_few_large_ones_with_the_same_row_numbers():
    draw = np.random.default_rng(0)

    def file(name, count, size):
        flags = draw.random(count * size) < np.repeat(risks(draw, count, 0.02, True), size)
        return [
            Verdict(str(n), "hallucinated" if flag else "clean", f"{name}{n // size}", has_own_id=False)
            for n, flag in enumerate(flags)
        ]

    changes = [compare_rates(file("old", 10, 150), file("new", 1500, 1)).change for _ in range(40)]
    assert changes.count("rose") <= 2


def chats(draw, name, count, rise=0.0):
    """Chats of 1 to 19 turns. Each turn has its own context, and each chat its own risk around 25%."""
    verdicts = []
    for chat, risk in enumerate(risks(draw, count, 0.25, True)):
        flags = draw.random(draw.integers(1, 20)) < risk + rise * (1 - risk)
        for turn, flag in enumerate(flags):
            place = f"{name}{chat}#turn-{turn}"
            outcome = "hallucinated" if flag else "clean"
            verdicts.append(Verdict(place, outcome, place, conversation=f"{name}{chat}"))
    return verdicts


def test_the_gate_fires_on_at_most_one_in_twenty_equal_logs_of_chats_and_on_their_rises():
    draw = np.random.default_rng(0)
    equal = [(chats(draw, "old", 15), chats(draw, "new", 15)) for _ in range(100)]
    assert sum(compare_rates(old, new).change == "rose" for old, new in equal) <= 5

    def as_rows(verdicts):
        return [verdict._replace(conversation=None) for verdict in verdicts]

    # The same logs would mislead a gate that took turns for independent rows.
    assert sum(compare_rates(as_rows(old), as_rows(new)).change == "rose" for old, new in equal[:50]) > 5
    risen = [compare_rates(chats(draw, "old", 50), chats(draw, "new", 50, rise=0.4)) for _ in range(5)]
    assert {result.change for result in risen} == {"rose"}


@pytest.mark.extra
@pytest.mark.parametrize("count", [6, 10, 30])
def test_the_partly_paired_grid(count):
    cells = product(OVERLAPS, ["30 rows", "1 to 300 rows"], [(0.01, True), (0.25, True)])
    shares = [share_of_partly_paired_that_fires(200, way, count, size, *risk) for way, size, risk in cells]
    print(f"\n{count} contexts, partly paired: mean {np.mean(shares):.1%}, worst {max(shares):.1%}")
    assert max(shares) <= 0.05
