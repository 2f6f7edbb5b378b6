"""Lets concurrent callers share an encoder's passes, and serves their clients in turn."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import chain
from typing import Generic, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

# Who is waiting for the present call, such as one request to the server.
CLIENT: ContextVar[object] = ContextVar("client", default=None)

_MOST_PADDING = 1.2  # a batch's longest row over its shortest
_PAUSE = 20  # rounds of the event loop, in which a new request reaches the queue and a finished one leaves


class Batcher(Generic[Input, Output]):
    def __init__(
        self,
        run: Callable[[list[Input]], list[Output]],
        length: Callable[[Input], int],
        most_rows: Callable[[int], int],
    ) -> None:
        """A batch holds inputs about as long as the next client's oldest, and `most_rows` of that length."""
        self._run, self._length, self._most_rows = run, length, most_rows
        self._waiting: dict[object, list[tuple[Input, asyncio.Future[Output]]]] = {}  # in the order of turns
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, inputs: Sequence[Input]) -> list[Output]:
        loop = asyncio.get_running_loop()
        if self._worker and self._worker.get_loop() is not loop:  # after a fork, that loop runs no more
            self._worker, self._waiting = None, {}
        results: list[asyncio.Future[Output]] = [loop.create_future() for _ in inputs]
        self._waiting.setdefault(CLIENT.get(), []).extend(zip(inputs, results, strict=True))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.gather(*results)

    async def _work(self) -> None:
        served: list[object] = []
        while True:
            for _ in range(_PAUSE):
                await asyncio.sleep(0)
            turns = sorted(self._waiting.items(), key=lambda each: each[0] in served)
            unfinished = ((client, [job for job in jobs if not job[1].done()]) for client, jobs in turns)
            self._waiting = {client: jobs for client, jobs in unfinished if jobs}
            if not self._waiting:
                return
            served = [next(iter(self._waiting))]
            self._run_batch(list(chain.from_iterable(self._waiting.values())))

    def _run_batch(self, waiting: list[tuple[Input, asyncio.Future[Output]]]) -> None:
        first = self._length(waiting[0][0])
        least = first / _MOST_PADDING**0.5
        alike = [job for job in waiting if least <= self._length(job[0]) <= least * _MOST_PADDING]
        jobs = alike[: max(1, self._most_rows(first))]
        try:
            for (_, result), output in zip(jobs, self._run([each for each, _ in jobs]), strict=True):
                result.set_result(output)
        except Exception as error:  # it is its callers' to handle
            for _, result in jobs:
                if not result.done():
                    result.set_exception(error)
