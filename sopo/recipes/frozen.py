"""Models that only write, and working through many rows with them."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from sopo.config import Config
from sopo.core.chat import Chat
from sopo.core.console import progress
from sopo.core.stopping import gather, run_async
from sopo.engines.cached_chat import CachedChat
from sopo.engines.chats import ModelOptions, open_chat
from sopo.engines.saved_model import ModelCard, weights_stamp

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
    todo, results = enumerate(items), dict[int, Result]()
    with progress(label, len(items)) as advance:

        async def worker() -> None:
            for index, item in todo:
                results[index] = await work(item)
                advance()

        run_async(gather(worker() for _ in range(at_once)))
    return [results[index] for index in range(len(items))]
