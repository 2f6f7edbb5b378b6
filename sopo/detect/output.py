"""Writes lines in the input's order, whatever order they come in."""

import os
import sqlite3
import sys
from pathlib import Path

from sopo.core.files import Row, encode, json_line, partial_path


class OrderedOutput:
    def __init__(self, out: Path | None, earlier_lines: int) -> None:
        """An earlier OUT stays in place until the new one is as long. None is standard output."""
        self._out, self._earlier_lines = out, earlier_lines
        self._file = (partial_path(out) if earlier_lines else out).open("wb") if out else sys.stdout.buffer
        self._written = 0
        # On disk: behind one stalled row, any number may wait.
        self._waiting = sqlite3.connect("")
        self._waiting.execute("CREATE TABLE lines (number INTEGER PRIMARY KEY, line BLOB)")

    def put(self, number: int, row: Row) -> None:
        self._waiting.execute("INSERT INTO lines VALUES (?, ?)", [number, encode(json_line(row))])
        select = "SELECT line FROM lines WHERE number = ?"
        while found := self._waiting.execute(select, [self._written + 1]).fetchone():
            self._file.write(found[0])
            self._written += 1
            self._waiting.execute("DELETE FROM lines WHERE number = ?", [self._written])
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
        self._waiting.close()
        if self._out:
            self._file.close()
            if self._earlier_lines:
                partial_path(self._out).unlink()
