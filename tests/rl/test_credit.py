import sys
from dataclasses import replace

import pytest
import torch

from sopo import Attempt, InputError, SopoError
from sopo.config import RewardConfig
from sopo.core.spans import Counts
from sopo.rl.hooks import load_function
from sopo.rl.loss import rescue_loss
from sopo.rl.packing import training_rows
from sopo.rl.reward import ADDITIVE_UNIT, additive_reward, credit_by_turn, with_credit, with_rewards
from sopo.rl.stats import running_sums
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from tests.support.examples import BRIDGE

FIVE_RESCUED = [[0, 1]] * 5 + [[0, 0]] * 3


def group_of(scores, **settings):
    def turn(number, score):
        counts = Counts(4 * score, 4, 4)
        return Turn([9] * number, [number + score] * 2, [-1.0] * 2, "", score=score, counts=counts)

    played = [Trajectory([turn(*each) for each in enumerate(turns)], Ending.TURN_LIMIT) for turns in scores]
    group, config = Group(BRIDGE, [7, 8], played), RewardConfig(**settings)
    return with_credit(with_rewards(group, config, 0.5), config)


@pytest.mark.parametrize(
    ("hit", "predicted", "gold", "value"), [(30, 50, 40, 35), (0, 20, 0, -10), (0, 0, 0, 0), (0, 0, 40, 0)]
)
def test_the_additive_reward(hit, predicted, gold, value):
    counts = {"hit": hit, "predicted": predicted, "gold": gold}
    attempt = Attempt(example=BRIDGE, text="", turn=1, parsed=True, f1=0, running_f1=0.5, **counts)
    assert additive_reward(attempt) * ADDITIVE_UNIT == pytest.approx(value)
    assert additive_reward(replace(attempt, parsed=False, hit=0, predicted=0)) < 0


def test_the_additive_reward_is_not_divided_by_the_groups_spread():
    group = group_of([[0], [1]], function="additive")
    assert [t.turns[0].reward for t in group.trajectories] == pytest.approx([-0.02, 0.06])
    assert [t.advantage for t in group.trajectories] == pytest.approx([-0.04, 0.04])


def test_the_running_f1_is_micro_over_first_turns():
    assert running_sums([10, 20], [group_of([[0, 1], [1]])]) == [9 + 8, 18 + 16]


def test_under_the_paper_equal_first_answers_cancel():
    group = group_of(FIVE_RESCUED)
    advantages = [row.advantage for row in training_rows(group)]
    assert advantages == pytest.approx([0.725] * 5 + [-1.208] * 3, abs=1e-3)


def test_credit_by_turn():
    # The returns are [1], [0.1, 1] and [0.55, 0.5, 0].
    first, second, third = credit_by_turn([[1], [0, 1], [0.5, 0.5, 0]], 0.1)
    assert [*first, *second, *third] == pytest.approx([0.45, -0.45, 0.25, 0, -0.25, 0])
    row = training_rows(group_of(FIVE_RESCUED, advantage="turn"))[0]
    assert row.advantage == pytest.approx([0.0375] * 2 + [0.375] * 2)


def test_a_tie_is_dropped_whatever_its_rounding():
    assert not group_of([[0.1, 0.1]] * 7, advantage="turn", rescue=0.1).kept


def test_a_rescued_answer_is_trained_on_the_prompt_alone():
    group = group_of([[0, 1]] * 2, rescue=0.1)
    assert group.kept and not any(t.advantage for t in group.trajectories)
    rescued = [(row.ids, row.trained, row.rescue) for row in training_rows(group)[2:]]
    assert rescued == [([7, 8, 2, 2], [2, 3], pytest.approx(0.1))] * 2


def test_the_rescue_leaves_out_unlikely_tokens():
    logprobs = torch.tensor([-1.0, -5.5, -4.0], requires_grad=True)
    (loss := rescue_loss(logprobs, 0.1).loss).backward()
    assert (loss.item(), logprobs.grad.tolist()) == (pytest.approx(0.5), pytest.approx([-0.1, 0, -0.1]))


@pytest.mark.parametrize(("weight", "gradient"), [(0.1, [-0.1, -0.1]), (-0.1, [0.1, 0])])
def test_only_a_better_revision_is_learnt_whole(weight, gradient):
    logprobs = torch.tensor([-1.0, -5.5], requires_grad=True)
    rescue_loss(logprobs, weight, learns_whole=True).loss.backward()
    assert logprobs.grad.tolist() == pytest.approx(gradient)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a function into a module in the working directory, and returns its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(expression):
        (tmp_path / "own.py").write_text(f"from sopo import Credit\nimport numpy\nf = {expression}")
        return "own:f"

    yield write
    sys.modules.pop("own", None)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("[sum(each) for each in rewards]", [[(1, 0), (1, 0)], [(0, 0)]]),
        ("numpy.array([2, 3])", [[(2, 0), (2, 0)], [(3, 0)]]),
        ("[[-1, Credit(2, rescue=3)], Credit(4)]", [[(-1, 0), (2, 3)], [(4, 0)]]),
    ],
)
def test_an_advantage_of_ones_own_is_by_episode_or_by_turn(own, function, expected):
    group = group_of([[0, 1], [0]], advantage=own(f"lambda rewards, example: {function}"))
    assert [[(turn.advantage, turn.rescue) for turn in t.turns] for t in group.trajectories] == expected


def test_a_reward_of_ones_own_leaves_the_score_alone(own):
    group = group_of([[0, 1], [1]], function=own("lambda attempt: attempt.hit / attempt.turn / 8"))
    assert [(t.reward, t.turns[-1].score) for t in group.trajectories] == [(0.125, 1), (0.5, 1)]


def test_rewards_beyond_0_to_1_are_refused_where_their_scale_would_change_the_ranking(own):
    percent = own("lambda attempt: 100 * attempt.f1")
    with pytest.raises(SopoError, match=r"id bridge: a turn's reward is 100, .* from 0 to 1"):
        group_of([[0, 1], [1]], function=percent)
    for scores, scaling in [([[0], [1]], "centred"), ([[0, 1], [1], [0]], "after")]:
        scaled, plain = (group_of(scores, function=name, scaling=scaling) for name in (percent, "f1"))
        expected = pytest.approx([t.advantage for t in plain.trajectories])
        assert [t.advantage for t in scaled.trajectories] == expected


@pytest.mark.parametrize(
    ("hook", "function", "cause"),
    [
        ("function", "lambda attempt: float('nan')", "not finite"),
        ("function", "lambda attempt: None", "TypeError"),
        ("advantage", "lambda rewards, example: [0]", "1 results for 2 episodes"),
        ("advantage", "lambda rewards, example: [[0], [0]]", "1 advantages for an episode of 2"),
    ],
)
def test_a_faulty_function_is_named_with_the_row(own, hook, function, cause):
    with pytest.raises(SopoError, match=f"own:f failed on id bridge: .*{cause}"):
        group_of([[0, 1], [0]], **{hook: own(function)})


@pytest.mark.parametrize("name", ["absent_module:f", "math:absent", "math:pi"])
def test_a_function_that_cannot_be_loaded_is_refused(own, name):
    with pytest.raises(InputError, match=name):
        load_function(name)
