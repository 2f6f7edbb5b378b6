from dataclasses import replace

import pytest

from sopo import InputError
from sopo.data.dataset import Dataset, fixed_sample
from tests.support.examples import BRIDGE

ROWS = [replace(BRIDGE, id=str(n), source_id=str(n // 6), task="ABC"[n // 6 % 3]) for n in range(15_090)]


def test_parts_have_the_papers_proportions_and_share_no_source():
    parts = Dataset(ROWS, [BRIDGE], {}).parts(0.05)
    training = [parts.coldstart, parts.rl, parts.validation]
    assert sum(map(len, training)) == len(ROWS)
    assert sum(len({example.source_id for example in part}) for part in training) == len(ROWS) // 6
    assert len(parts.coldstart) / len(parts.rl) == pytest.approx(5_090 / 10_000, abs=0.005)
    assert len(parts.validation) / len(ROWS) == pytest.approx(0.05, abs=0.002)


def test_the_division_and_the_sample_ignore_the_order_of_rows():
    forward, backward = (Dataset(rows, [], {}).parts(0.05) for rows in (ROWS, ROWS[::-1]))
    assert all(part and part == vars(backward)[name][::-1] for name, part in vars(forward).items())
    assert len(fixed_sample(ROWS, 20)) == 20
    assert fixed_sample(ROWS, 20) == fixed_sample(ROWS[::-1], 20)[::-1]


def test_a_source_in_two_splits_stays_only_in_the_later_one():
    test, validation, train = ROWS[:3], ROWS[3:9], ROWS[9:600] + ROWS[:1]
    dataset = Dataset(train, test, {"file": "abc"}, validation)
    parts = dataset.parts(0.05)
    assert (parts.test, parts.validation) == (ROWS[:3], ROWS[6:9])
    assert set(parts.coldstart + parts.rl) == set(ROWS[12:600])
    assert dataset.identity != dataset.hashes  # a run that trained on them does not resume
    assert Dataset(ROWS[12:], test, dataset.hashes).identity == dataset.hashes


def test_tasks_can_be_chosen_and_an_unknown_one_is_refused():
    assert {example.task for example in Dataset(ROWS, [], {}).only(["B"]).train} == {"B"}
    with pytest.raises(InputError, match="no task D; it has A, B, C"):
        Dataset(ROWS, [], {}).only(["D"])
