"""Lets concurrent callers share an encoder's passes, and serves their clients in turn."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

# Who is waiting for the present call, such as one request to the server.
CLIENT: ContextVar[object] = ContextVar("client", default=None)

_MOST_PADDING = 1.2  # the length of a batch's longest row over that of its shortest
_PAUSE = 20  # rounds of the event loop, in which a new request reaches the queue and a finished one leaves


@dataclass(frozen=True)
class _Job(Generic[Input, Output]):
    input: Input
    result: asyncio.Future[Output]


class Batcher(Generic[Input, Output]):
    """Gathers the inputs of concurrent calls into batches, and has `run` compute one batch at a time.

    A batch begins with the oldest input of the client whose turn it is. It is filled with inputs of about
    that `length`, up to the number that `most_rows` gives for it.
    """

    def __init__(
        self,
        run: Callable[[list[Input]], list[Output]],
        length: Callable[[Input], int],
        most_rows: Callable[[int], int],
    ) -> None:
        self._run = run
        self._length = length
        self._most_rows = most_rows
        self._waiting: dict[object, list[_Job[Input, Output]]] = {}  # by client, in the order of their turns
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, inputs: Sequence[Input]) -> list[Output]:
        loop = asyncio.get_running_loop()
        if self._worker and self._worker.get_loop() is not loop:  # after a fork, that loop runs no more
            self._worker = None
            self._waiting = {}
        jobs: list[_Job[Input, Output]] = [_Job(each, loop.create_future()) for each in inputs]
        self._waiting.setdefault(CLIENT.get(), []).extend(jobs)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.gather(*(job.result for job in jobs))

    async def _work(self) -> None:
        await self._pause()
        while self._waiting:
            client = next(iter(self._waiting))
            self._run_batch([job for jobs in self._waiting.values() for job in jobs])
            await self._pause()
            if client in self._waiting:  # it has had its turn, so it goes to the back
                self._waiting[client] = self._waiting.pop(client)

    async def _pause(self) -> None:
        """Let other tasks run, and then forget the jobs that are finished or cancelled."""
        for _ in range(_PAUSE):
            await asyncio.sleep(0)
        for client, jobs in list(self._waiting.items()):
            self._waiting[client] = [job for job in jobs if not job.result.done()]
            if not self._waiting[client]:
                del self._waiting[client]

    def _run_batch(self, waiting: list[_Job[Input, Output]]) -> None:
        length = self._length(waiting[0].input)
        shortest = length / _MOST_PADDING**0.5
        alike = [job for job in waiting if shortest <= self._length(job.input) <= shortest * _MOST_PADDING]
        batch = alike[: max(1, self._most_rows(length))]
        try:
            outputs = self._run([job.input for job in batch])
            for job, output in zip(batch, outputs, strict=True):
                job.result.set_result(output)
        except Exception as error:  # the callers handle it
            for job in batch:
                if not job.result.done():
                    job.result.set_exception(error)
