"""Makes any sampler write answers of given lengths, and measures how long it has nothing to do."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sopo.rl.sampling import Odds, Reading, Request, Sample, Sampler


@dataclass
class ScriptedSampler:
    sampler: Sampler
    scripts: Iterator[list[int]]  # For each new episode, the lengths of its turns.
    busy_seconds: float = 0.0  # The time during which it had at least one request.
    # For each unfinished episode, this has its history and the lengths of its later turns.
    _open: list[tuple[list[int], list[int]]] = field(default_factory=list)
    _requests: int = 0
    _busy_since: float = 0.0

    async def sample(self, request: Request) -> Sample:
        length, *later = self._script_of(request.ids)
        if not self._requests:
            self._busy_since = time.perf_counter()
        self._requests += 1
        sample = await self.sampler.sample(replace(request, max_tokens=length))
        self._requests -= 1
        if not self._requests:
            self.busy_seconds += time.perf_counter() - self._busy_since
        if later:
            self._open.append((request.ids + sample.ids, later))
        return sample

    async def read(self, reading: Reading) -> Odds:
        return await self.sampler.read(reading)

    def release(self, group: str) -> None:
        self.sampler.release(group)

    def _script_of(self, ids: list[int]) -> list[int]:
        continued = [episode for episode in self._open if ids[: len(episode[0])] == episode[0]]
        if not continued:
            return next(self.scripts)
        self._open.remove(episode := max(continued, key=lambda episode: len(episode[0])))
        return episode[1]
