"""The losses of one row's trained tokens, as sums. The learner divides by the whole batch's token count.

Only the tokens that the student sampled are trained. A hint's tokens carry no loss, but they are in the
context of the later turns. So each turn is scored under the very text that it was sampled after.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sopo.config import LossConfig
from sopo.rl.packing import Pack, TrainingRow

_MAX_LOG_RATIO = 20.0  # This keeps exp finite.
_RESCUE_FLOOR = -5.0  # A token with a lower logprob probably speaks of the hint.

_VERDICT_WEIGHT = 16  # in tokens


@dataclass(frozen=True)
class RowLoss:
    loss: Tensor
    sums: dict[str, Tensor]  # Figures for the logs, which are also summed over tokens.


def row_loss(
    row: TrainingRow,
    logprobs: Tensor,
    old_logprobs: Tensor,
    reference_logprobs: Tensor | None,
    config: LossConfig,
    learns_whole_rescues: bool,
) -> RowLoss:
    """Returns the RL loss of a row, which is an episode, or a revision that is laid out as a first answer."""
    if row.rescue:
        return rescue_loss(logprobs, row.rescue, learns_whole_rescues)
    sampler_logprobs = logprobs.new_tensor(row.sampler_logprobs)
    advantage = logprobs.new_tensor(row.advantage)
    return policy_loss(logprobs, old_logprobs, sampler_logprobs, advantage, config, reference_logprobs)


def policy_loss(
    logprobs: Tensor,
    old_logprobs: Tensor,
    sampler_logprobs: Tensor,
    advantage: float | Tensor,
    config: LossConfig,
    reference_logprobs: Tensor | None = None,
) -> RowLoss:
    """Returns PPO's clipped loss with a sequence-level ratio, corrected for the sampler's distribution.

    `old_logprobs` are the trainer's before this step's first update. At one update a batch the ratio is 1,
    so the gradient is the advantage times that of each token's logprob.
    """
    # The ratio's value is the sequence's geometric mean. But each token carries its own gradient,
    # so that a token which is dropped below really gets none.
    drift = (logprobs.detach() - old_logprobs).mean().clamp(max=_MAX_LOG_RATIO)
    ratio = (drift + logprobs - logprobs.detach()).exp()
    unclipped = ratio * advantage
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip) * advantage

    # The sampler differs from the trainer by rounding, and by any lag. Importance weights correct for that.
    gap = old_logprobs - sampler_logprobs
    weights = gap.exp()

    # A token is dropped if its weight is too large. A whole sequence is dropped if it is too far from
    # the sampler's probabilities or, as in the authors' release, if this step has moved it too far.
    sequence_ratio = gap.mean().exp() if config.sequence_mask == "sampler" else drift.exp()
    in_range = (sequence_ratio >= config.min_sequence_ratio) & (sequence_ratio <= config.max_sequence_ratio)
    usable = in_range & (weights <= config.max_token_ratio)
    loss = -(torch.where(usable, weights, 0.0) * torch.minimum(unclipped, clipped)).sum()

    sums = {"logprob_gap": gap.abs().sum(), "masked": (~usable).sum(), "clipped": (clipped < unclipped).sum()}
    if reference_logprobs is not None:
        log_ratio = (reference_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
        divergence = (log_ratio.exp() - log_ratio - 1).sum()
        loss = loss + config.kl * divergence
        sums["kl"] = divergence.detach()
    return RowLoss(loss, sums)


def rescue_loss(logprobs: Tensor, weight: float, learns_whole: bool = False) -> RowLoss:
    """Returns the loss of a revised answer, given the prompt alone. It has no importance ratio.

    Very unlikely tokens are left out. With `learns_whole`, a revision that did better than the first answers
    keeps them, since the step that the student never takes alone is the very one that it has to learn.
    """
    keeps_all = learns_whole and weight > 0
    is_likely = logprobs.detach() >= _RESCUE_FLOOR
    counted = logprobs if keeps_all else torch.where(is_likely, logprobs, 0.0)
    return RowLoss(-weight * counted.sum(), {"rescued": logprobs.new_tensor(len(logprobs))})


def supervised_losses(_pack: Pack, logprobs_by_row: list[Tensor]) -> list[RowLoss]:
    """Returns the negative log-likelihood of each row of a pack. This is the objective of the cold start."""
    return [RowLoss(-logprobs.sum(), {}) for logprobs in logprobs_by_row]


def reader_losses(pack: Pack, logprobs_by_row: list[Tensor]) -> list[RowLoss]:
    """Returns each row's negative log-likelihood, with extra weight on the token that decides its verdict.

    In a faithful row that is the token most in doubt, and in any other it is the clearest error. Without it,
    a false alarm on one word would cost almost nothing, and a short row would hardly count.
    """
    losses = []
    for row, logprobs in zip(pack.rows, logprobs_by_row, strict=True):
        errors = [number for number, label in enumerate(row.labels) if label]
        deciding = logprobs[errors].max() if errors else logprobs.min()
        losses.append(RowLoss(-logprobs.sum() - _VERDICT_WEIGHT * deciding, {}))
    return losses


def preference_loss(logprobs: Tensor, reference_logprobs: Tensor, beta: float) -> Tensor:
    """Returns DPO's loss for each pair.

    Each tensor has a row for each pair, with the summed logprobs of its better and of its worse answer.
    """
    better, worse = (logprobs - reference_logprobs).unbind(-1)
    return -torch.nn.functional.logsigmoid(beta * (better - worse))
