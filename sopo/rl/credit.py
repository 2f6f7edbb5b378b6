"""Applies the configured reward and advantage functions to a finished group."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import starmap
from typing import Any

from sopo.config import RewardConfig
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.rl.hooks import (
    Attempt,
    Credit,
    Rewards,
    additive_reward,
    credit_by_turn,
    load_function,
    rescue_weights,
)
from sopo.rl.reward import TIE_TOLERANCE, with_advantages
from sopo.rl.trajectory import Group, Trajectory, Turn


def with_rewards(group: Group, config: RewardConfig, running_f1: float) -> Group:
    """Under `f1` a turn's reward is its score, so there is nothing to add."""
    if config.function == "f1":
        return group
    function: Callable[[Attempt], float]
    function = additive_reward if config.function == "additive" else load_function(config.function)

    def rewarded(number: int, turn: Turn) -> Turn:
        assert turn.counts
        attempt = Attempt(
            example=group.example,
            text=turn.text,
            turn=number,
            parsed=turn.error is None,
            f1=turn.score,
            running_f1=running_f1,
            **vars(turn.counts),
        )
        with _blaming(config.function, group.example):
            return replace(turn, reward=_finite(function(attempt)))

    played = [replace(t, turns=list(starmap(rewarded, enumerate(t.turns, 1)))) for t in group.trajectories]
    return replace(group, trajectories=played)


def with_credit(group: Group, config: RewardConfig, factor: float = 1.0) -> Group:
    """`factor` scales all that the group is trained with, as CAPO needs."""
    _check_range(group, config)
    played = with_advantages(group.trajectories, config, factor)
    if config.advantage_name == "paper" and not config.rescue:
        return replace(group, trajectories=played)
    rewards = [[turn.earned for turn in trajectory.turns] for trajectory in played]
    rescues, credits = rescue_weights(rewards, config.rescue), _credits(rewards, group.example, config)

    def credited(index: int, trajectory: Trajectory) -> Trajectory:
        turns = []
        for number, turn in enumerate(trajectory.turns):
            credit = credits[index][number] if credits else None
            rescue = 0.0 if turn.error else _exact(rescues[index][number] + (credit.rescue if credit else 0))
            advantage = factor * _exact(credit.advantage) if credit else None
            turns.append(replace(turn, advantage=advantage, rescue=factor * rescue))
        first = turns[0].advantage
        return replace(trajectory, turns=turns, advantage=trajectory.advantage if first is None else first)

    return replace(group, trajectories=list(starmap(credited, enumerate(played))))


def _check_range(group: Group, config: RewardConfig) -> None:
    """Refuses rewards outside 0 to 1 where the scaling by turn count would rank the episodes wrongly."""
    is_scaled = config.advantage_name == "paper" and config.scaling in ("centred", "plain")
    if not is_scaled or all(len(trajectory.turns) == 1 for trajectory in group.trajectories):
        return
    for turn in (turn for trajectory in group.trajectories for turn in trajectory.turns):
        if not -TIE_TOLERANCE <= turn.earned <= 1 + TIE_TOLERANCE:
            raise SopoError(
                f"id {group.example.id}: a turn's reward is {turn.earned:g}, but reward.scaling "
                f"{config.scaling} needs rewards from 0 to 1. Rescale them, or set reward.scaling to "
                "after or none, which rank episodes alike at any scale"
            )


def _credits(rewards: Rewards, example: Example, config: RewardConfig) -> list[list[Credit]] | None:
    name = config.advantage_name
    if name == "paper":
        return None
    if name == "turn":
        return [list(map(Credit, each)) for each in credit_by_turn(rewards, config.discount)]
    function = load_function(name)
    with _blaming(name, example):
        given = list(function([list(each) for each in rewards], example))
        if len(given) != len(rewards):
            raise ValueError(f"{len(given)} results for {len(rewards)} episodes")
        return [_by_turn(result, len(each)) for result, each in zip(given, rewards, strict=True)]


def _by_turn(result: Any, turns: int) -> list[Credit]:
    is_list = isinstance(result, Iterable) and getattr(result, "ndim", 1) != 0
    values = list(result) if is_list else [result] * turns
    if len(values) != turns:
        raise ValueError(f"{len(values)} advantages for an episode of {turns} turns")
    credits = (value if isinstance(value, Credit) else Credit(value) for value in values)
    return [Credit(_finite(credit.advantage), _finite(credit.rescue)) for credit in credits]


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not finite")
    return float(value)


def _exact(value: float) -> float:
    """Adam would make a whole step of a tie's rounding."""
    return value if abs(value) > TIE_TOLERANCE else 0.0


@contextmanager
def _blaming(name: str, example: Example) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code; as a SopoError it lets the run save a checkpoint
        raise SopoError(f"{name} failed on id {example.id}: {type(error).__name__}: {error}") from error
