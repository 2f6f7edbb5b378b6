"""Models that only write, and working through many rows with them."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from sopo.config import Config
from sopo.core.chat import Chat
from sopo.core.concurrency import map_at_once, run_async
from sopo.core.console import progress
from sopo.models.cached_chat import CachedChat
from sopo.models.card import ModelCard, weights_stamp
from sopo.models.opening import ModelOptions, open_chat

Item = TypeVar("Item")
Result = TypeVar("Result")


def frozen_chat(
    config: Config, model: str | Path, max_tokens: int, temperature: float, calls: Path | None = None
) -> Chat:
    """Its replies are kept in `calls`, if that is given."""
    options = ModelOptions(
        model=str(model),
        temperature=temperature,
        precision=config.student.precision,
        concurrency=config.sampler.max_batch,
        cache_gb=config.sampler.cache_gb,
    )
    chat = open_chat(options, ModelCard(prompt="", thinking=config.student.thinking, max_tokens=max_tokens))
    return CachedChat(chat, calls, [temperature, weights_stamp(str(model))], max_tokens) if calls else chat


def for_each(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[Result]], at_once: int
) -> list[Result]:
    with progress(label, len(items)) as advance:
        return run_async(map_at_once(work, items, at_once, advance))
