"""Writes and reads the lines of a result. Each says what made it, and which of how many it is."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.files import (
    JsonObject,
    check_version,
    encode,
    json_line,
    open_replacement,
    parse_object,
    partial_path,
)
from sopo.core.migrations import former_origin
from sopo.core.store import Store
from sopo.models.origin import Origin

_LINE_OPENING = b'{"format_version": '
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class OrderedOutput:
    """Writes lines in the input's order, whatever order they come in. With no `out`, it prints them."""

    def __init__(self, out: Path | None, earlier_lines: int) -> None:
        """An earlier result of `earlier_lines` lines stays in place until the new one is as long."""
        self._out = out.resolve() if out else None  # a link is written through
        self._earlier_lines = earlier_lines
        self._is_array = out is not None and out.suffix.lower() == ".json"
        if self._out is None:
            self._file = sys.stdout.buffer
        elif earlier_lines:
            self._file = open_replacement(self._out)
        else:
            self._file = self._out.open("wb")
        self._written = 0
        self._waiting = Store()  # on disk, since any number of lines may wait behind one stalled row

    def put(self, position: int, row: JsonObject) -> None:
        """Write the line at this position, counted from 1, as soon as all before it are written."""
        if position != self._written + 1:
            self._waiting.remember({"key": position, "row": row})
            return
        self._write(row)
        while waiting := self._waiting.get(self._written + 1):
            self._waiting.forget(waiting["key"])
            self._write(waiting["row"])
        self._file.flush()

    def _write(self, row: JsonObject) -> None:
        self._file.write(encode(format_line(row, self._is_array)))
        self._written += 1
        if self._written == self._earlier_lines:
            self.publish()

    def publish(self) -> None:
        """Flush the lines to disk, and let them take the place of the earlier result."""
        self._file.flush()
        if self._out:
            os.fsync(self._file.fileno())
            if self._earlier_lines:
                partial_path(self._out).replace(self._out)
                self._earlier_lines = 0

    def close(self) -> None:
        """Close the file. Lines that have not replaced the earlier result are discarded."""
        if self._out:
            self._file.close()
            if self._earlier_lines:
                partial_path(self._out).unlink()


def format_line(row: JsonObject, is_array: bool) -> str:
    """Return a row as a line of JSON Lines, or of a JSON array.

    An array has one row on each line too, so that it is written and resumed in the same way.
    """
    if not is_array:
        return json_line(row)
    opening = "[" if row["position"] == 1 else ""
    closing = "]" if row["position"] == row["total"] else ","
    return f"{opening}{json_line(row).rstrip()}{closing}\n"


class Line(NamedTuple):
    place: str  # "FILE, line N"
    row: JsonObject
    detection: Detection
    origin: Origin | None  # None for a row that an earlier release showed to no model

    @property
    def is_recorded(self) -> bool:
        """Whether the line names its detector and its position, which those of the first release do not."""
        return "made_by" in self.row


class CutOff(InputError):
    """A result ends in the middle of a line."""


def read_lines(lines: Iterable[bytes], path: Path, advice: str) -> Iterator[Line]:
    """Parse the lines of a result. `advice` ends the message for a file that `sopo detect` did not write."""
    for number, text in enumerate(lines, 1):
        place = f"{path}, line {number}"
        body = text.removeprefix(_BYTE_ORDER_MARK).strip(b"[], \r\n")
        if not body:
            continue
        try:
            row = parse_object(body.decode(), place)
            line = Line(place, row, from_dict(row), origin_of(row))
        except (InputError, LookupError, TypeError, ValueError):
            begins_as_ours = _LINE_OPENING.startswith(body[: len(_LINE_OPENING)])
            if begins_as_ours and not text.endswith(b"\n"):
                raise CutOff(f"{place} is cut off; run its `sopo detect` again") from None
            raise InputError(f"{place} is not from `sopo detect`; {advice}") from None
        check_version(row, place)
        yield line


def origin_of(row: JsonObject) -> Origin | None:
    """Return the record of the detector that made a line."""
    if "made_by" in row:
        return Origin.from_row(row["made_by"])
    former = former_origin(row)
    return Origin.from_row(former) if former else None


class Census:
    """Counts a file's lines, to tell whether it is whole. Several whole results may have been joined."""

    def __init__(self) -> None:
        self._positions: dict[int, Counter[int]] = {}  # how often each was seen, by its result's `total`

    def add(self, line: Line) -> None:
        if not line.is_recorded:
            return
        position, total = line.row.get("position"), line.row.get("total")
        if not (isinstance(position, int) and isinstance(total, int) and 0 < position <= total):
            raise InputError(f"{line.place} has lost its `position` or `total`")
        self._positions.setdefault(total, Counter())[position] += 1

    def check(self, path: Path) -> None:
        """Refuse the file unless every position of a result occurs equally often."""
        for total, seen in self._positions.items():
            expected = total * max(seen.values())
            if seen.total() != expected:
                raise InputError(
                    f"{path} has {seen.total():,} of its {expected:,} rows; run its `sopo detect` again"
                )
