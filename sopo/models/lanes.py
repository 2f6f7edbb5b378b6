"""Runs an encoder's passes on two threads, so that a short request can overtake a long one."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic
from weakref import WeakValueDictionary

from sopo.core.concurrency import LANES, result_of, start_on
from sopo.models.batcher import CLIENT, Input, Output


class Lanes(Generic[Input, Output]):
    """Has `run` compute one input at a time for each client, in order, and for two clients at once."""

    def __init__(self, run: Callable[[list[Input]], list[Output]]) -> None:
        self._run = run
        # A lock or a queue belongs to one event loop, and is forgotten when no call is using it.
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._free: WeakValueDictionary[object, asyncio.Queue[str]] = WeakValueDictionary()

    async def __call__(self, inputs: Sequence[Input]) -> list[Output]:
        loop = asyncio.get_running_loop()
        free = self._free.setdefault(loop, _every_lane())
        outputs = []
        async with self._turns.setdefault((loop, CLIENT.get()), asyncio.Lock()):
            for each in inputs:
                lane = await free.get()
                # A pass cannot be stopped, so its lane stays taken even if this call is cancelled.
                outputs += await asyncio.shield(self._compute_on(lane, each, free))
        return outputs

    async def _compute_on(self, lane: str, one: Input, free: asyncio.Queue[str]) -> list[Output]:
        async def compute() -> list[Output]:
            return self._run([one])

        try:
            return await result_of(start_on(lane, compute()))
        finally:
            free.put_nowait(lane)


def _every_lane() -> asyncio.Queue[str]:
    lanes = asyncio.LifoQueue[str]()  # One client then keeps to one thread, which saves memory.
    for lane in LANES:
        lanes.put_nowait(lane)
    return lanes
