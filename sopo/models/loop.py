"""The one loop that has a model answer many rows: in detection, in evaluation and in validation."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from sopo.core.concurrency import gather
from sopo.core.detection import Detection
from sopo.core.outage import Breaker

Row = TypeVar("Row")


async def answer_rows(
    groups: Iterable[Sequence[Row]],
    ask: Callable[[Row], Awaitable[Detection]],
    on_answer: Callable[[Row, Detection, float], None],
    at_once: int,
    breaker: Breaker | None = None,
    known: Callable[[Row], Detection | None] = lambda row: None,
) -> None:
    """Ask about every row, at most `at_once` at a time. `on_answer` gets each row, verdict and seconds.

    The rows of a group start together, so that a local model reads their shared context once. No group may
    be larger than `at_once`. Groups are taken only as there is room, so they may come from a file of any
    size. A row whose verdict is `known` is not asked. The `breaker` stops the job if the model stays down.
    """
    waiting = iter(groups)
    slots = asyncio.Semaphore(at_once)
    admitting = asyncio.Lock()

    async def answer(row: Row) -> None:
        started = time.perf_counter()
        stored = known(row)
        found = stored or await ask(row)
        slots.release()
        on_answer(row, found, time.perf_counter() - started)
        if breaker and not stored:
            await breaker.note(_outage(found, breaker))

    async def work() -> None:
        for group in waiting:
            # Groups take their slots one group at a time, or two could each wait for the other's.
            async with admitting:
                for _ in group:
                    await slots.acquire()
            await gather(answer(row) for row in group)

    await gather(work() for _ in range(at_once))


def _outage(found: Detection, breaker: Breaker) -> str | None:
    """Return the row's error if it may mean that the model is down.

    Rows that are too long count only if the breaker can probe whether a short row fails too.
    """
    if found.failure == "request" or (found.failure == "too_long" and breaker.probe):
        return found.error
    return None
