"""What a user's own reward or advantage function is given and may return, and how it is loaded."""

import math
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example

Rewards = Sequence[Sequence[float]]  # For each episode of a group, the reward of each turn.


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One turn's answer, as a reward function sees it."""

    example: Example
    text: str
    turn: int
    """The number of the turn, counted from 1."""
    parsed: bool
    f1: float
    hit: int
    """The characters of the response that are both predicted and gold."""
    predicted: int
    """The characters that the answer flags. Quotes that are not in the response count too."""
    gold: int
    running_f1: float
    """The micro span F1 of the first turns of recent steps."""


@dataclass(frozen=True)
class Credit:
    """What a turn is trained with: its advantage, and its weight as an answer to the prompt with no hint."""

    advantage: float
    rescue: float = 0.0


def load_function(name: str) -> Callable[..., Any]:
    """Imports `module:function` from an installed module, or from one in the working directory."""
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InputError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"{name} is not a function")
    return function  # type: ignore[no-any-return]


def call_reward(name: str, function: Callable[[Attempt], float], attempt: Attempt) -> float:
    """Calls a reward function, and checks that it returns a finite number."""
    with _blaming(name, attempt.example):
        return _finite(function(attempt))


def call_advantage(name: str, rewards: Rewards, example: Example) -> list[list[Credit]]:
    """Calls a user's advantage function, and returns its result as one Credit for each turn."""
    function = load_function(name)
    with _blaming(name, example):
        results = list(function([list(episode) for episode in rewards], example))
        if len(results) != len(rewards):
            raise ValueError(f"{len(results)} results for {len(rewards)} episodes")
        return [_by_turn(result, len(episode)) for result, episode in zip(results, rewards, strict=True)]


def _by_turn(result: Any, turns: int) -> list[Credit]:
    """Reads an episode's result, which is one value for all its turns or a list with one for each."""
    is_scalar_array = getattr(result, "ndim", None) == 0  # NumPy's and torch's claim to be iterable.
    values = list(result) if isinstance(result, Iterable) and not is_scalar_array else [result] * turns
    if len(values) != turns:
        raise ValueError(f"{len(values)} advantages for an episode of {turns} turns")
    credits = [value if isinstance(value, Credit) else Credit(value) for value in values]
    return [Credit(_finite(credit.advantage), _finite(credit.rescue)) for credit in credits]


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not finite")
    return float(value)


@contextmanager
def _blaming(name: str, example: Example) -> Iterator[None]:
    """Names the function and the row in any exception. As a SopoError, it lets the run save a checkpoint."""
    try:
        yield
    except Exception as error:
        raise SopoError(f"{name} failed on id {example.id}: {type(error).__name__}: {error}") from error
