"""The resumable log of replies, verdicts, evaluations and detections."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path

from sopo.core.errors import InputError, SopoError
from sopo.core.files import FORMAT_VERSION, JsonObject, append_jsonl, check_version, parse_object, reading


def json_hash(value: object) -> str:
    """Return a hash of a JSON value, which does not depend on the order of an object's keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Store:
    """Keeps records by key, and appends each to the file `path`, if there is one.

    A later record replaces an earlier one with the same key. The index is a temporary database on disk,
    so memory does not grow with the number of records.
    """

    def __init__(
        self, path: Path | None = None, key_of: Callable[[JsonObject], object] = itemgetter("key")
    ) -> None:
        self._path = path
        self._key_of = key_of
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
        """Append a record to the file, and index it."""
        record = {"format_version": FORMAT_VERSION, **record}
        if self._path:
            append_jsonl(self._path, record)
        self.remember(record)

    def remember(self, record: JsonObject) -> None:
        """Index a record without writing it to the file."""
        self._ask("INSERT OR REPLACE INTO records VALUES (?, ?)", self._key_of(record), record)

    def get(self, key: object) -> JsonObject | None:
        found = self._ask("SELECT record FROM records WHERE key = ?", key).fetchone()
        return json.loads(found[0]) if found else None

    def forget(self, key: object) -> None:
        """Remove a record from the index. The file keeps it."""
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
