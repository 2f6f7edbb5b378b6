"""What every format's reader takes and yields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sopo.core.errors import InputError
from sopo.core.files import Row


class Record(NamedTuple):
    place: str  # "FILE, line N"
    row: Row
    error: str = ""  # why the row could not be read, with its place


@dataclass(frozen=True)
class FileOptions:
    mapping: dict[str, str] = field(default_factory=dict)  # our field: a column, or a JMESPath expression
    table: str = ""  # the sheet or JSON key that holds the rows
    encoding: str = ""
    in_source: bool = False  # they came as FILE?name=value, not as flags

    def spell(self, name: str, value: str) -> str:
        """How the user would give this option."""
        if self.in_source:
            return f"FILE?{name}={value}"
        return f"--{name} {value}" if name in ("table", "encoding") else f"--map {name}={value}"


def read_pairs(pairs: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name not in known:
            raise InputError(f"{pair}: expected NAME=VALUE, where NAME is one of {', '.join(known)}")
        values[name] = value
    return values
