"""The lines of a stored result. Each says what made it, and which of how many it is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, check_version, json_line, parse_object
from sopo.models.origin import Origin

_OPENING = b'{"format_version": '


class Line(NamedTuple):
    place: str  # "FILE, line N"
    row: JsonObject
    detection: Detection
    origin: Origin | None  # None for a row that an earlier release showed to no model

    @property
    def is_recorded(self) -> bool:
        """False for a line of an earlier release, which does not say that its result is whole."""
        return "made_by" in self.row


class CutOff(InputError):
    """A result ends in the middle of a line."""


def format_line(row: JsonObject, is_array: bool) -> str:
    """A JSON array has one row on each line too, so that it is written and resumed as JSON Lines are."""
    if not is_array:
        return json_line(row)
    opening = "[" if row["position"] == 1 else ""
    closing = "]" if row["position"] == row["total"] else ","
    return f"{opening}{json_line(row).rstrip()}{closing}\n"


def read_lines(lines: Iterable[bytes], path: Path, advice: str) -> Iterator[Line]:
    """`advice` ends the message for a file that `sopo detect` did not write."""
    for number, text in enumerate(lines, 1):
        place, body = f"{path}, line {number}", text.removeprefix(b"\xef\xbb\xbf").strip(b"[], \r\n")
        if not body:
            continue
        try:
            row = parse_object(body.decode(), place)
            line = Line(place, row, from_dict(row), origin_of(row))
        except (InputError, LookupError, TypeError, ValueError):
            if not text.endswith(b"\n") and _OPENING.startswith(body[: len(_OPENING)]):
                raise CutOff(f"{place} is cut off; run its `sopo detect` again") from None
            raise InputError(f"{place} is not from `sopo detect`; {advice}") from None
        check_version(row, place)
        yield line


def origin_of(row: JsonObject) -> Origin | None:
    if "made_by" in row:
        return Origin.from_row(row["made_by"])
    return Origin(known_as=[str(row["fingerprint"]).partition("-")[0]]) if row["fingerprint"] else None


class Census:
    """Counts a file's lines, to tell whether it is whole. Several whole results may have been joined."""

    def __init__(self) -> None:
        self._positions: dict[int, Counter[int]] = {}  # by the length of their result

    def add(self, line: Line) -> None:
        if line.is_recorded:
            position, total = line.row.get("position"), line.row.get("total")
            if not (isinstance(position, int) and isinstance(total, int) and 0 < position <= total):
                raise InputError(f"{line.place} has lost its `position` or `total`")
            self._positions.setdefault(total, Counter())[position] += 1

    def check(self, path: Path) -> None:
        for total, seen in self._positions.items():
            if (expected := total * max(seen.values())) != seen.total():
                raise InputError(
                    f"{path} has {seen.total():,} of its {expected:,} rows; run its `sopo detect` again"
                )
