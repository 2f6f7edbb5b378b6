"""Stops on Ctrl-C or SIGTERM at a point where the work can be saved."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sopo.core.errors import Interrupted

T = TypeVar("T")
Item = TypeVar("Item")

_received: list[int] = []


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Signals wait for `check_signals`. A second Ctrl-C does not; the launcher's extra SIGTERM does."""

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def check_signals() -> None:
    if _received:
        raise Interrupted("interrupted; run the same command again to resume")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, cancelled by a deferred signal."""

    async def watch() -> T:
        task = asyncio.create_task(work)
        while not (await asyncio.wait([task], timeout=0.1))[0]:
            check_signals()
        return task.result()

    return asyncio.run(watch())


async def gather(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """`asyncio.gather`, except that the first failure cancels the other jobs."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def map_at_once(
    work: Callable[[Item], Awaitable[T]],
    items: Sequence[Item],
    at_once: int,
    on_result: Callable[[], object] = lambda: None,
) -> list[T]:
    """The results in order, with at most `at_once` items in flight."""
    pending, results = enumerate(items), dict[int, T]()

    async def worker() -> None:
        for index, item in pending:
            results[index] = await work(item)
            on_result()

    await gather(worker() for _ in range(min(at_once, len(items))))
    return [results[index] for index in range(len(items))]
