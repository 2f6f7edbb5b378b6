"""The speeds that `sopo selftest` measured, kept for `sopo doctor`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from sopo.core.console import say
from sopo.core.files import cache_folder, read_record, write_record


@dataclass(frozen=True)
class Speeds:
    device: str
    flops: float  # The FLOPs a second of an update.
    bytes: float  # The bytes a second of a copy in the device's memory.

    def save(self) -> None:
        try:
            write_record(_path(), asdict(self))
        except OSError as error:
            say(f"The speeds are not saved for `sopo doctor`: {error}")

    @classmethod
    def measured(cls, device: str) -> Self | None:
        record = read_record(_path()) if _path().exists() else {}
        if record.get("device") != device:
            return None
        return cls(device, record["flops"], record["bytes"])


def _path() -> Path:
    return cache_folder() / "speeds.json"
