import math

import pytest
import torch

from sopo.config import LossConfig
from sopo.rl.loss import policy_loss, preference_loss
from sopo.rl.stats import flops


def gradient(tokens=4, advantage=1.0, drift=0.0, gap=0.0, reference=None, **settings):
    """`drift` is new minus old logprob, and `gap` is old minus sampler."""
    old = torch.full([tokens], -3.0)
    new = (old + torch.as_tensor(drift)).requires_grad_()
    frozen = None if reference is None else old + reference
    result = policy_loss(new, old, old - torch.as_tensor(gap), advantage, LossConfig(**settings), frozen)
    result.loss.backward()
    return new.grad.tolist(), {name: float(value) for name, value in result.sums.items()}


def test_on_policy_the_gradient_is_minus_the_advantage():
    assert gradient(advantage=2.0)[0] == pytest.approx([-2.0] * 4)


def test_the_ratio_is_the_geometric_mean_of_the_sequence():
    assert gradient(drift=[0.9, -0.5, 0, 0])[0] == pytest.approx([-math.exp(0.1)] * 4)


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [(1.5, 1, 0), (1.5, -1, 1.5), (0.5, -1, 0), (0.5, 1, -0.5), (1.3, 1, -1.3)],
)
def test_clipping_stops_only_a_move_that_has_gone_far_enough(ratio, advantage, expected):
    grad, sums = gradient(advantage=advantage, drift=math.log(ratio))
    assert grad == pytest.approx([expected] * 4)
    assert sums["clipped"] == (4 if expected == 0 else 0)


@pytest.mark.parametrize("gap", [0.012, -0.012])
def test_a_small_gap_on_a_long_sequence_does_not_compound(gap):
    grad, sums = gradient(tokens=1700, gap=gap)
    assert grad == pytest.approx([-math.exp(gap)] * 1700)
    assert (sums["masked"], sums["logprob_gap"]) == pytest.approx((0, 1700 * 0.012), rel=1e-3)


@pytest.mark.parametrize("ratio", [0.96, 1.11])
def test_a_sequence_far_from_the_sampler_is_masked(ratio):
    grad, sums = gradient(gap=math.log(ratio))
    assert (grad, sums["masked"]) == ([0] * 4, 4)


@pytest.mark.parametrize("ratio", [0.96, 1.11])
def test_the_releases_mask_keeps_that_sequence_and_drops_one_that_the_step_has_moved(ratio):
    assert gradient(gap=math.log(ratio), sequence_mask="update")[0] == pytest.approx([-ratio] * 4)
    grad, sums = gradient(drift=math.log(ratio), sequence_mask="update")
    assert (grad, sums["masked"]) == ([0] * 4, 4)


def test_a_token_far_from_the_sampler_is_dropped_alone():
    assert gradient(tokens=100, gap=[math.log(6)] + [0] * 99)[0] == pytest.approx([0] + [-1] * 99)


def test_kl_pulls_towards_the_reference():
    grad, sums = gradient(advantage=0.0, reference=0.5, kl=0.1)
    assert grad == pytest.approx([0.1 * (1 - math.exp(0.5))] * 4)
    assert sums["kl"] == pytest.approx(4 * (math.exp(0.5) - 1.5))


def test_flops_are_2nd_to_generate_and_6nd_to_update():
    assert flops(4e9, generated=100, updated=10, teacher=3e9, teacher_tokens=5) == 8e11 + 2.4e11 + 3e10


def test_the_preference_loss_is_dpos():
    logprobs = torch.tensor([[-10.0, -12.0], [-8.0, -20.0], [-15.0, -7.0]], requires_grad=True)
    losses = preference_loss(logprobs, torch.tensor([-10.0, -12.0]), 0.1)
    assert losses.tolist() == pytest.approx([math.log(2), 0.313262, 1.313262], abs=1e-6)
    losses[1].backward()
    assert logprobs.grad[1].tolist() == pytest.approx([-0.0268941, 0.0268941], abs=1e-6)
