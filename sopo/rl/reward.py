"""From answers to turn scores, and from turn scores to advantages. Formulas: docs/method.md."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sopo.config import RewardConfig
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.locate import Matching, locate_by
from sopo.core.spans import Counts, count_characters
from sopo.rl.trajectory import Trajectory

CENTRE = 0.5
TIE_TOLERANCE = 1e-9  # equal fractions can differ by rounding, and normalising would blow that up


def turn_score(example: Example, quotes: Iterable[str], matching: Matching = Matching.NEAR) -> float:
    return quote_counts(example, quotes, matching).f1


def detection_score(example: Example, found: Detection) -> float:
    return _counts(example, [(span.start, span.end) for span in found.spans], found.unlocated).f1


def quote_counts(example: Example, quotes: Iterable[str], matching: Matching = Matching.NEAR) -> Counts:
    located = locate_by(example.response, quotes, matching)
    return _counts(example, located.spans, located.unlocated)


def _counts(example: Example, spans: Iterable[tuple[int, int]], unlocated: Iterable[str]) -> Counts:
    """A quote found nowhere counts as predicted characters that hit nothing."""
    junk = sum(max(len(quote), 1) for quote in unlocated)
    return count_characters(spans, example.spans) + Counts(predicted=junk)


def episode_reward(trajectory: Trajectory, config: RewardConfig) -> float:
    turns = trajectory.turns
    if any(turn.error and turn.reward is None for turn in turns):
        return 0.0
    return turns[-1].earned if config.turns == "last" else math.fsum(t.earned for t in turns) / len(turns)


def turn_scale(turns: int, config: RewardConfig) -> float:
    return max(1 - config.turn_penalty * (turns - 1), config.min_scale)


def shape(reward: float, turns: int, config: RewardConfig) -> float:
    if config.scaling == "plain":
        return reward * turn_scale(turns, config)
    centred = reward - CENTRE
    return centred * turn_scale(turns, config) if config.scaling == "centred" and centred > 0 else centred


def normalise(values: Sequence[float], weights: Sequence[int] | None = None) -> list[float]:
    """Standard scores, by the sample std or by the weighted population std; all 0 for a tie."""
    if max(values) - min(values) <= TIE_TOLERANCE:
        return [0.0] * len(values)
    pairs = list(zip(values, weights or [1] * len(values), strict=True))
    total = sum(weight for _, weight in pairs)
    mean = math.fsum(value * weight for value, weight in pairs) / total
    squares = math.fsum((value - mean) ** 2 * weight for value, weight in pairs)
    std = math.sqrt(squares / (total if weights else total - 1))
    return [(value - mean) / std for value in values]


def with_advantages(
    trajectories: Sequence[Trajectory], config: RewardConfig, factor: float = 1.0
) -> list[Trajectory]:
    """One group's, with rewards and advantages. `factor` applies after normalisation, as CAPO needs."""
    rewards = [episode_reward(each, config) for each in trajectories]
    shaped = [shape(r, len(each.turns), config) for r, each in zip(rewards, trajectories, strict=True)]
    weights = [each.trained_tokens for each in trajectories] if config.weight_by_tokens else None
    graded = []
    for each, reward, value, z in zip(trajectories, rewards, shaped, normalise(shaped, weights), strict=True):
        late_scale = turn_scale(len(each.turns), config) if config.scaling == "after" else 1.0
        graded.append(replace(each, reward=reward, shaped_reward=value, advantage=z * late_scale * factor))
    return graded
