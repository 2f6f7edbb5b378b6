"""The resumable log of replies, verdicts, evaluations and detections."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path

from sopo.core.errors import InputError, SopoError
from sopo.core.files import FORMAT_VERSION, JsonObject, append_jsonl, check_version, parse_object, reading


class Store:
    """Records by key, the last of equals. They are appended to `path` and indexed on disk, not in memory."""

    def __init__(
        self, path: Path | None = None, key_of: Callable[[JsonObject], object] = itemgetter("key")
    ) -> None:
        self._path, self._key_of = path, key_of
        self._index = sqlite3.connect("", check_same_thread=False)
        self._ask("CREATE TABLE records (key TEXT PRIMARY KEY, record TEXT)")
        if path:
            with reading(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._read(path)

    def _read(self, path: Path) -> None:
        with path.open("a+b") as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):  # the half line that a kill can leave
                    lines.truncate(lines.seek(-len(line), os.SEEK_END))
                    break
                if b"\0" in line:  # the hole that a power cut can leave; its work is done again
                    continue
                place = f"{path}, line {number}"
                try:
                    self.remember(check_version(parse_object(line.decode(), place), place))
                except KeyError as error:
                    raise InputError(f"{place}: the record has no `{error.args[0]}`") from None

    def add(self, record: JsonObject) -> None:
        record = {"format_version": FORMAT_VERSION, **record}
        if self._path:
            append_jsonl(self._path, record)
        self.remember(record)

    def remember(self, record: JsonObject) -> None:
        """For a record that is already safe elsewhere."""
        self._ask("INSERT OR REPLACE INTO records VALUES (?, ?)", self._key_of(record), record)

    def get(self, key: object) -> JsonObject | None:
        found = self._ask("SELECT record FROM records WHERE key = ?", key).fetchone()
        return json.loads(found[0]) if found else None

    def forget(self, key: object) -> None:
        """Undoes `remember`."""
        self._ask("DELETE FROM records WHERE key = ?", key)

    def __iter__(self) -> Iterator[JsonObject]:
        for (record,) in self._ask("SELECT record FROM records"):
            yield json.loads(record)

    def _ask(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._index.execute(statement, [json.dumps(value) for value in values])
        except RecursionError:
            raise InputError("a row is nested too deep") from None
        except sqlite3.Error as error:
            raise SopoError(f"cannot keep an index in the temporary folder: {error}; set TMPDIR") from None

    def __del__(self) -> None:
        self._index.close()
