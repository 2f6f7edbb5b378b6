"""Many jobs at once, and event loops on threads of their own, which go on while the caller computes."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from sopo.core.signals import check_signals

T = TypeVar("T")
Item = TypeVar("Item")

LANES = ("lane-1", "lane-2")  # the threads on which an exported tagger computes

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_loops.clear)  # their threads stay with the parent


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine as `asyncio.run` does, but cancels it when a deferred signal arrives."""

    async def watch() -> T:
        task = asyncio.create_task(work)
        while True:
            done, _ = await asyncio.wait([task], timeout=0.1)
            if done:
                return task.result()
            check_signals()

    return asyncio.run(watch())


async def gather(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Awaits the jobs as `asyncio.gather` does, but the first failure cancels the others."""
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
    """Applies `work` to the items, at most `at_once` at a time, and returns the results in order."""
    pending = enumerate(items)  # the workers share this iterator
    results: dict[int, T] = {}

    async def worker() -> None:
        for index, item in pending:
            results[index] = await work(item)
            on_result()

    await gather(worker() for _ in range(min(at_once, len(items))))
    return [results[index] for index in range(len(items))]


def start_on(thread: str, work: Coroutine[Any, Any, T]) -> Future[T]:
    """Starts a coroutine on the named thread's event loop, which is made on first use."""
    with _lock:
        if thread not in _loops:
            _loops[thread] = asyncio.new_event_loop()
            threading.Thread(target=_loops[thread].run_forever, daemon=True, name=f"sopo-{thread}").start()
    return asyncio.run_coroutine_threadsafe(work, _loops[thread])


@atexit.register
def _park_model_threads() -> None:
    """At exit, waits until each thread that runs a model has finished its step, and then blocks it.

    Python aborts if it exits while a thread is inside torch or ONNX Runtime.
    """
    for thread in ("model", *LANES):
        if loop := _loops.get(thread):
            parked = threading.Event()
            loop.call_soon_threadsafe(parked.set)
            loop.call_soon_threadsafe(threading.Event().wait)
            parked.wait(timeout=60)


async def result_of(future: Future[T]) -> T:
    """Awaits work on another thread. Cancelling the wait cancels the work."""
    return await asyncio.wrap_future(future)


async def on_network_thread(work: Coroutine[Any, Any, T]) -> T:
    return await result_of(start_on("network", work))
