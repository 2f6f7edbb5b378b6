"""The speeds that `sopo selftest` measured, kept for `sopo doctor`."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

from sopo.core.console import say
from sopo.core.files import cache_folder, read_record, write_record


@dataclass(frozen=True)
class Speeds:
    device: str
    flops: float  # a second, in an update
    bytes: float  # a second, in a copy

    def save(self) -> None:
        try:
            write_record(_path(), asdict(self))
        except OSError as error:
            say(f"The speeds are not saved for `sopo doctor`: {error}")

    @classmethod
    def measured(cls, device: str) -> Self | None:
        record = read_record(_path()) if _path().exists() else {}
        return cls(*(record[field.name] for field in fields(cls))) if record.get("device") == device else None


def _path() -> Path:
    return cache_folder() / "speeds.json"
