"""Opens a recipe's models that only write, and works through many rows with them."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from sopo.config import SamplerConfig, StudentConfig
from sopo.core.chat import Chat
from sopo.core.concurrency import map_at_once, run_async
from sopo.core.console import progress
from sopo.models.cache import ReplyCache
from sopo.models.identity import identities
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec

Item = TypeVar("Item")
Result = TypeVar("Result")


def frozen_chat(
    student: StudentConfig,
    sampler: SamplerConfig,
    model: str | Path,
    max_tokens: int,
    temperature: float,
    calls: Path | None = None,
) -> Chat:
    """Loads a model with the student's and the sampler's settings. Its replies are kept in any `calls`."""
    cache = None
    if calls:
        known_as = identities(str(model), from_hub=True)
        cache = ReplyCache(calls, [[temperature, weights] for _, weights in known_as])
    spec = ModelSpec(
        model=str(model),
        max_tokens=max_tokens,
        temperature=temperature,
        thinking=student.thinking,
        precision=student.precision,
        concurrency=sampler.max_batch,
        cache_gb=sampler.cache_gb,
        cache=cache,
    )
    return open_chat(spec)


def for_each(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[Result]], at_once: int
) -> list[Result]:
    """Returns the result of `work` for each item, in order, and shows a progress bar meanwhile."""
    with progress(label, len(items)) as advance:
        return run_async(map_at_once(work, items, at_once, advance))
