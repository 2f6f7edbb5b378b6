"""Lets concurrent callers share an encoder's passes."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

_MOST_PADDING = 1.2  # a batch's longest row over its shortest


class Batcher(Generic[Input, Output]):
    def __init__(
        self,
        run: Callable[[list[Input]], list[Output]],
        length: Callable[[Input], int],
        most_rows: Callable[[int], int],
    ) -> None:
        """A batch holds inputs about as long as the oldest, and `most_rows` of that length."""
        self._run, self._length, self._most_rows = run, length, most_rows
        self._waiting: list[tuple[Input, asyncio.Future[Output]]] = []

    async def __call__(self, inputs: Sequence[Input]) -> list[Output]:
        results: list[asyncio.Future[Output]] = [asyncio.get_running_loop().create_future() for _ in inputs]
        self._waiting += zip(inputs, results, strict=True)
        try:
            await asyncio.sleep(0)  # other callers join the batch
            while not all(result.done() for result in results):
                self._run_batch()
                await asyncio.sleep(0)
        finally:
            for result in results:
                result.cancel()
        return [result.result() for result in results]

    def _run_batch(self) -> None:
        self._waiting = [job for job in self._waiting if not job[1].done()]
        oldest = self._length(self._waiting[0][0])
        least = oldest / _MOST_PADDING**0.5
        alike = [job for job in self._waiting if least <= self._length(job[0]) <= least * _MOST_PADDING]
        jobs = alike[: max(1, self._most_rows(oldest))]
        for (_, result), output in zip(jobs, self._run([each for each, _ in jobs]), strict=True):
            result.set_result(output)
