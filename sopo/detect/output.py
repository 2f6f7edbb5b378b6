"""Writes lines in the input's order, whatever order they come in."""

import os
import sys
from pathlib import Path

from sopo.core.files import JsonObject, encode, open_replacement, partial_path
from sopo.core.store import Store
from sopo.detect.stored import format_line


class OrderedOutput:
    def __init__(self, out: Path | None, earlier_lines: int) -> None:
        """An earlier OUT stays in place until the new one is as long. None is standard output."""
        self._out, self._earlier_lines = out and out.resolve(), earlier_lines  # a link is written through
        self._is_array = out is not None and out.suffix.lower() == ".json"
        if self._out is None:
            self._file = sys.stdout.buffer
        else:
            self._file = open_replacement(self._out) if earlier_lines else self._out.open("wb")
        self._written = 0
        self._waiting = Store()  # behind one stalled row, any number may wait

    def put(self, position: int, row: JsonObject) -> None:
        placed: JsonObject = {"key": position, "row": row}
        due = placed if position == self._written + 1 else None
        if not due:
            self._waiting.remember(placed)
        while due:
            self._file.write(encode(format_line(due["row"], self._is_array)))
            self._written += 1
            self._waiting.forget(self._written)
            due = self._waiting.get(self._written + 1)
            if self._written == self._earlier_lines:
                self.publish()
        self._file.flush()

    def publish(self) -> None:
        self._file.flush()
        if self._out:
            os.fsync(self._file.fileno())
            if self._earlier_lines:
                partial_path(self._out).replace(self._out)
                self._earlier_lines = 0

    def close(self) -> None:
        if self._out:
            self._file.close()
            if self._earlier_lines:
                partial_path(self._out).unlink()
