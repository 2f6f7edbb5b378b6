"""Losses for one row's trained tokens, as sums. The learner divides by the whole batch's token count."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sopo.config import LossConfig

_MAX_LOG_RATIO = 20.0  # keeps exp finite
_RESCUE_FLOOR = -5.0  # a less likely token probably speaks of the hint


@dataclass(frozen=True)
class RowLoss:
    loss: Tensor
    sums: dict[str, Tensor]  # diagnostics, also summed over tokens


def policy_loss(
    logprobs: Tensor,
    old_logprobs: Tensor,
    sampler_logprobs: Tensor,
    advantage: float | Tensor,
    config: LossConfig,
    reference_logprobs: Tensor | None = None,
) -> RowLoss:
    """The clipped objective with a sequence-level ratio, corrected for the sampler's distribution."""
    # The value is the sequence's geometric mean, but each token carries its own gradient,
    # so that a dropped token really gets none.
    drift = (logprobs.detach() - old_logprobs).mean().clamp(max=_MAX_LOG_RATIO)
    ratio = (drift + logprobs - logprobs.detach()).exp()
    free, bounded = ratio * advantage, ratio.clamp(1 - config.clip, 1 + config.clip) * advantage

    gap = old_logprobs - sampler_logprobs
    sequence_ratio, weights = gap.mean().exp(), gap.exp()
    in_range = (sequence_ratio >= config.min_sequence_ratio) & (sequence_ratio <= config.max_sequence_ratio)
    usable = in_range & (weights <= config.max_token_ratio)
    loss = -(torch.where(usable, weights, 0.0) * torch.minimum(free, bounded)).sum()

    sums = {"logprob_gap": gap.abs().sum(), "masked": (~usable).sum(), "clipped": (bounded < free).sum()}
    if reference_logprobs is not None:
        log_ratio = (reference_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
        divergence = (log_ratio.exp() - log_ratio - 1).sum()
        loss = loss + config.kl * divergence
        sums["kl"] = divergence.detach()
    return RowLoss(loss, sums)


def rescue_loss(logprobs: Tensor, weight: float, learns_whole: bool = False) -> RowLoss:
    """The loss of a revised answer, given the prompt alone. It has no importance ratio.

    Very unlikely tokens are left out. With `learns_whole`, a revision that did better than the first answers
    keeps them, since the step that the student never takes alone is the very one that it has to learn.
    """
    keeps_all = learns_whole and weight > 0
    counted = logprobs if keeps_all else logprobs * (logprobs.detach() >= _RESCUE_FLOOR)
    return RowLoss(-weight * counted.sum(), {"rescued": logprobs.new_tensor(len(logprobs))})


def supervised_loss(logprobs: Tensor) -> RowLoss:
    return RowLoss(-logprobs.sum(), {})


def preference_loss(logprobs: Tensor, reference_logprobs: Tensor, beta: float) -> Tensor:
    """DPO's loss for each pair. Both are [pair, better and worse answer], summed over an answer's tokens."""
    better, worse = (logprobs - reference_logprobs).unbind(-1)
    return -torch.nn.functional.logsigmoid(beta * (better - worse))
