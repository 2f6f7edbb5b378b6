"""The options that every format's reader takes, and the rows that it yields."""

import pickle
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.fields import DEFAULT_LIMITS, Limits

_FIELDS_A_ROW = 32  # a row may be as long as this many fields at their limit


class Record(NamedTuple):
    place: str  # "FILE, line N"
    row: JsonObject
    error: str = ""  # why the row could not be read, with its place. `row` then holds what there is of it
    typed: str = ""  # from `pack_values`: the Parquet values that `row` has only as text or lists

    @property
    def original(self) -> JsonObject:
        """The row with Parquet's own values, such as dates and decimals."""
        values: JsonObject = pickle.loads(bytes.fromhex(self.typed)) if self.typed else {}
        return self.row | values


def pack_values(values: JsonObject) -> str:
    """Packs values as text for a file's temporary copy, which holds JSON and only this process reads."""
    return pickle.dumps(values).hex() if values else ""


def unread(place: str, text: str, error: str) -> Record:
    """Makes the record of a row that could not be divided into fields."""
    return Record(place, {"unread_text": text.rstrip("\r\n")}, error)


@dataclass(frozen=True)
class FileOptions:
    mapping: dict[str, str] = field(default_factory=dict)  # our field: a column, or a JMESPath expression
    table: str = ""  # the sheet or JSON key that holds the rows
    encoding: str = ""
    # What the user says that labels mean, where their names do not.
    hallucinated: tuple[str, ...] = ()
    faithful: tuple[str, ...] = ()
    # How the user gives them: as FILE?name=value, as all their flags, by --map alone, or not at all.
    given_by: Literal["source", "flags", "map", "nothing"] = "flags"
    limits: Limits = DEFAULT_LIMITS
    name: str = ""  # in messages, if not the path
    find_context: Callable[[str, str | None], list[str]] | None = None  # for a response and its question

    @property
    def row_limit(self) -> int:
        """The most characters in a row of a file."""
        return _FIELDS_A_ROW * max(self.limits.characters, DEFAULT_LIMITS.characters)

    def advise(self, name: str, value: str, lead: str = "use") -> str:
        """Returns the end of a message that names an option, if this user has a way to give it."""
        if name in ("table", "encoding") and self.given_by != "source":
            return f"; {lead} --{name} {value}" if self.given_by == "flags" else ""
        return self.advise_all({name: value}, lead)

    def advise_all(self, mapping: Mapping[str, str], lead: str = "use") -> str:
        """Returns the end of a message that names a mapping, if this user has a way to give one."""
        pairs = [f"{name}={value}" for name, value in mapping.items()]
        if self.given_by == "nothing":
            return ""
        if self.given_by == "source":
            return f"; {lead} FILE?{'&'.join(pairs)}"
        return f"; {lead} " + " ".join(f"--map {shlex.quote(pair)}" for pair in pairs)


def read_pairs(pairs: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Reads options of the form NAME=VALUE."""
    for pair in pairs:
        if not any(pair.startswith(f"{name}=") for name in known):
            raise InputError(f"{pair}: expected NAME=VALUE, where NAME is one of {', '.join(known)}")
    return dict(pair.split("=", 1) for pair in pairs)
