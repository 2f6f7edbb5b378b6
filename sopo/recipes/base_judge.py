"""What every recipe's judge does: it keeps its verdicts, counts its failures, and stops if it is down."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable

from sopo.core.chat import ChatFailure, Forbidden, TooLong
from sopo.core.concurrency import run_async
from sopo.core.errors import SopoError
from sopo.core.files import JsonObject
from sopo.core.outage import Breaker
from sopo.core.store import Store

Probe = Callable[[], Awaitable[str | None]]  # It returns the fault of a model that is down.


class BaseJudge(ABC):
    """A failed call gives no verdict. It is counted, and is tried again when the command is run again."""

    def __init__(self, name: str, most_failures: int, probe: Probe | None = None) -> None:
        """The job stops after `most_failures` failed requests in a row, unless `probe` finds no fault."""
        self.name = name
        self.failures: Counter[str] = Counter()  # The keys are `request`, `too_long` and `unparsable`.
        self.first_error = ""
        self.last_error = ""
        self._breaker = Breaker(name, most_failures, probe)
        self._verdicts = Store()
        self._in_flight: dict[str, asyncio.Event] = {}

    @abstractmethod
    async def fault(self) -> str | None:
        """Asks about a plain claim, and returns why it gets no verdict, if it gets none."""

    def check(self) -> None:
        """Asks the model once, so that a wrong name, address or key shows before any work is done."""
        fault = run_async(self.fault())
        if fault:
            raise SopoError(f"{self.name} gives no verdict: {fault}")

    async def _remembered(
        self, key: str, ask: Callable[[], Awaitable[JsonObject | None]]
    ) -> JsonObject | None:
        """Returns the record under `key`, asking for it unless it is stored or is being asked for already."""
        if key in self._in_flight:
            await self._in_flight[key].wait()
        elif self._verdicts.get(key) is None:
            self._in_flight[key] = asyncio.Event()
            try:
                record = await ask()
                if record is not None:
                    self._verdicts.add({"key": key, **record})
            finally:
                self._in_flight.pop(key).set()
        return self._verdicts.get(key)

    async def _note(self, failure: str | None, error: str | None = None) -> None:
        """Counts the outcome of a call. Only a failed request suggests that the model is down."""
        if failure:
            self.failures[failure] += 1
            self.last_error = f"{error:.300}"
            self.first_error = self.first_error or self.last_error
        await self._breaker.note(error if failure == "request" else None)

    async def _note_error(self, error: ChatFailure | Forbidden) -> None:
        await self._note("too_long" if isinstance(error, TooLong) else "request", str(error))
