"""A model that is down: first it is waited for, and then the job stops."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from sopo.core.console import say
from sopo.core.errors import SopoError

T = TypeVar("T")


class ServerDown(SopoError):
    """The server did not answer, and the call is worth trying again."""


@dataclass
class Patience:
    """Retries calls until their server has been down for `seconds`. Any call's success resets the clock."""

    server: str
    seconds: float
    _down_since: float | None = None

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                result = await work()
            except ServerDown as error:
                if self._down_since is None:
                    self._down_since = time.monotonic()
                    say(f"Waiting up to {self.seconds:g} s for {self.server}: {error}")
                if time.monotonic() - self._down_since >= self.seconds:
                    raise ServerDown(f"{self.server} stayed down for {self.seconds:g} s: {error}") from None
                await asyncio.sleep(min(1, self.seconds / 10))
            else:
                self._down_since = None
                return result


@dataclass
class Breaker:
    """Stops a job after `limit` failed calls in a row.

    If there is a `probe` and it finds no fault with the model, the rows were to blame, and the job goes on.
    """

    model: str
    limit: int = 32
    probe: Callable[[], Awaitable[str | None]] | None = None
    _in_a_row: int = 0

    async def note(self, error: object | None) -> None:
        """Counts one call, whose `error` is None if it worked."""
        self._in_a_row = 0 if error is None else self._in_a_row + 1
        is_probed_already = self.probe and self._in_a_row > self.limit
        if self._in_a_row < self.limit or is_probed_already:
            return
        stop = f"{self.model} failed {self.limit} calls in a row"
        if self.probe:
            fault = await self.probe()
            if not fault:
                self._in_a_row = 0
                return
            stop += f", and {fault}"
        raise SopoError(f"{stop}; the same command resumes. The last call: {error}")
