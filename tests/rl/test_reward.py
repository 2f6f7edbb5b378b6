import pytest

from sopo.config import RewardConfig
from sopo.rl.reward import normalise, turn_score, with_advantages
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from tests.support.examples import BRIDGE, CLEAN

CHECK_GROUP = [[1], [0, 1], [0, 0, 1], [0.5, 1], [0.55], [0]]


def scored(episodes, **settings):
    """A score of None is a turn that does not parse."""
    trajectories = [
        Trajectory(
            [Turn([], [1], [0.0], "", score=f or 0.0, error="broken" if f is None else None) for f in scores],
            Ending.SOLVED,
        )
        for scores in episodes
    ]
    return Group(BRIDGE, [], with_advantages(trajectories, RewardConfig(**settings)))


def column(group, name):
    return [getattr(trajectory, name) for trajectory in group.trajectories]


def test_the_check_values_of_the_method():
    group = scored(CHECK_GROUP)
    assert column(group, "shaped_reward") == pytest.approx([0.5, 0, -0.1667, 0.2, 0.05, -0.5], abs=5e-5)
    expected = [1.4408, -0.0412, -0.5352, 0.5516, 0.1070, -1.5232]
    assert column(group, "advantage") == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("settings", "shaped"),
    [
        ({"scaling": "none"}, [0.5, 0, -1 / 6, 0.25, 0.05, -0.5]),
        ({"scaling": "plain"}, [1, 0.4, 0.2, 0.6, 0.55, 0]),
        ({"turns": "last"}, [0.5, 0.4, 0.3, 0.4, 0.05, -0.5]),
    ],
)
def test_ablations_of_the_reward(settings, shaped):
    assert column(scored(CHECK_GROUP, **settings), "shaped_reward") == pytest.approx(shaped)


def test_scaling_after_normalisation_breaks_the_zero_mean():
    late, never = (column(scored(CHECK_GROUP, scaling=when), "advantage") for when in ("after", "none"))
    assert late == pytest.approx([a * s for a, s in zip(never, [1, 0.8, 0.6, 0.8, 1, 1], strict=True)])
    assert abs(sum(late)) > 0.05 > abs(sum(never))


def test_the_turn_factor_has_a_floor():
    assert column(scored([[1] * 7, [0]]), "shaped_reward")[0] == pytest.approx(0.05)


def test_one_unparsable_turn_zeroes_the_episode():
    assert column(scored([[0.5, None], [0.5]]), "reward") == [0, 0.5]


def test_equal_fractions_give_advantages_of_exactly_zero():
    assert normalise([0.35] * 8) == [0.0] * 8
    assert normalise([0.1 + 0.2, 0.3]) == [0.0, 0.0]
    assert normalise([0.35] * 7 + [0.95]) == pytest.approx([-0.354] * 7 + [2.475], abs=5e-4)


def test_weighting_by_tokens_centres_the_advantage_over_tokens():
    advantages = column(scored([[1], [0, 0, 0]], weight_by_tokens=True), "advantage")
    assert advantages == pytest.approx([3**0.5, -(3**-0.5)])


def test_ties_are_judged_on_the_shaped_reward():
    assert not scored([[0.5]] * 4).kept
    assert not scored([[0] * turns for turns in (1, 2, 3, 3)]).kept
    group = scored([[0.6], [0.6], [0.2, 1], [0.2, 1]])
    assert group.kept
    assert [advantage > 0 for advantage in column(group, "advantage")] == [True, True, False, False]


def test_a_quote_found_nowhere_costs_reward():
    assert turn_score(BRIDGE, ["1987"]) == turn_score(CLEAN, []) == 1
    assert turn_score(BRIDGE, ["1987", "junk"]) == pytest.approx(2 / 3)
    assert turn_score(CLEAN, ["junk"]) == turn_score(CLEAN, [""]) == 0
