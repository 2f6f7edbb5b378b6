"""Event loops on threads of their own, for work that must go on while the caller computes."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_loops.clear)  # their threads stay with the parent


def start_on(thread: str, work: Coroutine[Any, Any, T]) -> Future[T]:
    with _lock:
        if thread not in _loops:
            _loops[thread] = asyncio.new_event_loop()
            threading.Thread(target=_loops[thread].run_forever, daemon=True, name=f"sopo-{thread}").start()
    return asyncio.run_coroutine_threadsafe(work, _loops[thread])


@atexit.register
def _park_model_thread() -> None:
    """Python aborts if it exits while a thread is inside torch, so that thread finishes its step first."""
    if loop := _loops.get("model"):
        parked = threading.Event()
        loop.call_soon_threadsafe(parked.set)
        loop.call_soon_threadsafe(threading.Event().wait)
        parked.wait(timeout=60)


async def result_of(future: Future[T]) -> T:
    """Cancelling this cancels the work."""
    return await asyncio.wrap_future(future)


async def on_network_thread(work: Coroutine[Any, Any, T]) -> T:
    return await result_of(start_on("network", work))
