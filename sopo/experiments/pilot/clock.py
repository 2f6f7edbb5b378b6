"""The time that a pilot has left, and the plan of its training. Both outlast an interruption."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path

from sopo.core.files import read_record, write_record
from sopo.engines.ranks import Ranks


@dataclass
class State:
    seconds: float = 0.0  # The time that all the commands have spent so far.
    hint_seconds: float = 0.0  # The part of that time which went on trying hints.
    flops: float = 0.0  # What each method is to reach in the latest round. It is 0 before the first.
    is_round_open: bool = False
    round_overhead: float = 0.0  # The seconds of the last round that went on loading and scoring.


class Clock:
    def __init__(self, path: Path, minutes: float, started: float, ranks: Ranks) -> None:
        """`started` is when this command began, by `time.monotonic`."""
        self._path, self.allowed, self._ranks = path, 60 * minutes, ranks
        self.state = ranks.first(lambda: State(**read_record(path)["state"]) if path.exists() else State())
        self._zero = started - self.state.seconds

    def seconds_left(self) -> float:
        """Returns the time that is left by the first rank's clock, so that all ranks decide alike."""
        return self._ranks.first(lambda: self.allowed - (time.monotonic() - self._zero))

    def save(self) -> None:
        self.state.seconds = time.monotonic() - self._zero
        if self._ranks.rank == 0:
            write_record(self._path, {"state": asdict(self.state)})
