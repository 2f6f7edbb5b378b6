"""The two hooks for a reward and an advantage of one's own, and the functions that we ship for them."""

import math
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Example

ADDITIVE_UNIT = 100  # characters


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One turn's answer, as a reward function sees it. The counts are characters of the response."""

    example: Example
    text: str
    turn: int  # from 1
    parsed: bool
    f1: float
    hit: int
    predicted: int  # quotes that are not in the response count too
    gold: int
    running_f1: float  # micro span F1 of the recent steps' first turns


@dataclass(frozen=True)
class Credit:
    """What a turn is trained with: its advantage, and its weight as an answer to the prompt with no hint."""

    advantage: float
    rescue: float = 0.0


Rewards = Sequence[Sequence[float]]  # of each turn of each of a group's episodes


def additive_reward(attempt: Attempt) -> float:
    """2 h - F p: the policy that maximises its sum over the rows also maximises their micro F1."""
    # An answer that does not parse must not be a safe way to say nothing.
    predicted = attempt.predicted if attempt.parsed else len(attempt.example.response)
    return (2 * attempt.hit - attempt.running_f1 * predicted) / ADDITIVE_UNIT


def credit_by_turn(rewards: Rewards, discount: float) -> list[list[float]]:
    """Each turn's discounted return, less the mean of those of the episodes that have such a turn."""
    returns = [
        [math.fsum(value * discount**k for k, value in enumerate(each[t:])) for t in range(len(each))]
        for each in rewards
    ]
    means = [fmean(each[t] for each in returns if t < len(each)) for t in range(max(map(len, returns)))]
    return [[value - mean for value, mean in zip(each, means, strict=False)] for each in returns]


def rescue_weights(rewards: Rewards, weight: float) -> list[list[float]]:
    """Each revision's gain over the group's first turns."""
    first = fmean(each[0] for each in rewards)
    return [[0.0, *(weight * (value - first) for value in each[1:])] for each in rewards]


def load_function(name: str) -> Callable[..., Any]:
    """`module:function`, installed or in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"{name} is not a function")
    return function  # type: ignore[no-any-return]
