"""OpenRLHF's PolicyLoss as the oracle for ours. It has our parts one at a time, so each is checked apart."""

import importlib.util
import sys
from importlib.metadata import distribution
from types import ModuleType

import pytest
import torch

from sopo.config import LossConfig
from sopo.rl.loss import policy_loss

pytestmark = pytest.mark.openrlhf

NO_MASKS = {"min_sequence_ratio": 0, "max_sequence_ratio": 1e9, "max_token_ratio": 1e9}


@pytest.fixture
def oracle(monkeypatch):
    package = ModuleType("openrlhf_models")  # the package's own __init__ would import flash-attn
    package.__path__ = [str(distribution("openrlhf").locate_file("openrlhf/models"))]
    monkeypatch.setitem(sys.modules, package.__name__, package)
    return importlib.import_module("openrlhf_models.loss").PolicyLoss


def batch(seed, drift, noise):
    torch.manual_seed(seed)
    old = -3 * torch.rand(24, 12, dtype=torch.float64)
    new = (old + drift * (torch.randn(24, 1) + torch.randn(24, 12))).requires_grad_()
    mask = torch.arange(12) < torch.randint(1, 13, (24, 1))
    return new, old, old + noise * torch.randn(24, 12), torch.randn(24, 1, dtype=torch.float64), mask


def our_rows(config, new, old, sampled, advantages, mask):
    return [
        policy_loss(new[i, kept], old[i, kept], sampled[i, kept], advantages[i].item(), config)
        for i, kept in enumerate(mask)
    ]


def assert_same(ours, theirs, new):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, new)[0] for loss in (ours, theirs)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("level", "bounds", "noise", "settings"),
    [
        ("seq", (0.97, 1.1), 0.15, {"max_token_ratio": 1e9}),
        ("token", (0, 5.0), 1.5, {"sequence_mask": "update"}),
    ],
)
def test_the_sampler_correction_and_the_token_mean(oracle, seed, level, bounds, noise, settings):
    new, old, sampled, advantages, mask = values = batch(seed, 0.0, noise)
    rows = our_rows(LossConfig(**settings), *values)
    theirs = oracle(0.4, 0.4, is_correction_level=level, is_correction_threshold=bounds)
    assert 0 < sum(row.sums["masked"] for row in rows) < mask.sum()
    assert_same(
        sum(row.loss for row in rows) / mask.sum(), theirs(new, old, advantages, mask, sampled)[0], new
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_clipped_sequence_ratio(oracle, seed):
    new, old, _, advantages, mask = values = batch(seed, 0.5, 0.0)
    rows = our_rows(LossConfig(**NO_MASKS), *values)
    assert 0 < sum(row.sums["clipped"] for row in rows) < mask.sum()
    by_sequence = torch.stack([row.loss for row in rows]) / mask.sum(1)  # its GSPO averages so
    assert_same(
        by_sequence.mean(), oracle(0.4, 0.4, policy_loss_type="gspo")(new, old, advantages, mask)[0], new
    )
