from hypothesis import given
from hypothesis import strategies as st

from sopo.rl.packing import TrainingRow, pack_of, plan_packs, training_rows
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from tests.support.examples import BRIDGE

rows = st.lists(st.integers(0, 2), min_size=2, max_size=9).map(lambda ids: TrainingRow(ids, [len(ids) - 1]))
groups = st.lists(rows, min_size=1, max_size=6)


def test_only_the_students_tokens_are_trained_and_counted():
    turns = [Turn([], [2] * 4, [-1.0] * 4, ""), Turn([3] * 30, [4] * 5, [-2.0] * 5, "")]
    trajectory = Trajectory(turns, Ending.SOLVED)
    (row,) = training_rows(Group(BRIDGE, [1] * 20, [trajectory]))
    assert row.trained == [*range(20, 24), *range(54, 59)]
    assert len(row.sampler_logprobs) == trajectory.trained_tokens == 9


@given(groups)
def test_a_pack_holds_each_distinct_prefix_once(group):
    pack = pack_of(group)
    assert len(pack.ids) == len({tuple(row.ids[:end]) for row in group for end in range(1, len(row.ids))})
    for row, path in zip(pack.rows, pack.paths, strict=True):
        assert [pack.ids[place] for place in path] == row.ids[:-1]
        assert [pack.positions[place] for place in path] == list(range(len(path)))


@given(st.lists(groups, max_size=6), st.integers(12, 40), st.integers(1, 3))
def test_a_plan_has_every_row_once_within_the_budget(batch, budget, ranks):
    shares = plan_packs(batch, budget, ranks)
    packs = [pack for share in shares for pack in share]
    assert sorted(id(row) for pack in packs for row in pack.rows) == sorted(id(r) for g in batch for r in g)
    assert all(len(pack.ids) <= budget for pack in packs)


def test_a_prompt_that_exceeds_the_budget_is_still_shared():
    (share,) = plan_packs([[TrainingRow([0] * 8200 + [n] * 64, [8200]) for n in range(1, 9)]], 8192)
    assert [len(pack.ids) for pack in share] == [8200 + 8 * 63]


def test_ranks_are_balanced_by_tokens_and_groups_stay_whole():
    batch = [
        [TrainingRow([name] * size + [n], [size]) for n in range(8)]
        for name, size in enumerate([30, 30, 90, 30])
    ]
    shares = plan_packs(batch, 1000, 2)
    assert [[(len(pack.ids), len(pack.rows)) for pack in share] for share in shares] == [
        [(90, 8)],
        [(90, 24)],
    ]
