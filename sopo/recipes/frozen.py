"""Models that only write, and working through many rows with them."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from sopo.config import Config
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
    config: Config, model: str | Path, max_tokens: int, temperature: float, calls: Path | None = None
) -> Chat:
    """Its replies are kept in `calls`, if that is given."""
    keys = [[temperature, weights] for _, weights in identities(str(model), from_hub=True)] if calls else []
    spec = ModelSpec(
        model=str(model),
        max_tokens=max_tokens,
        temperature=temperature,
        thinking=config.student.thinking,
        precision=config.student.precision,
        concurrency=config.sampler.max_batch,
        cache_gb=config.sampler.cache_gb,
        cache=ReplyCache(calls, keys) if calls else None,
    )
    return open_chat(spec)


def for_each(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[Result]], at_once: int
) -> list[Result]:
    with progress(label, len(items)) as advance:
        return run_async(map_at_once(work, items, at_once, advance))
