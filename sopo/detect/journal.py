"""Answers on disk as they arrive, in any order, so that a kill or a stalled row loses none."""

import fcntl
import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.files import Row, check_version, parse_object, write_jsonl
from sopo.core.store import Store

_OPENING = b'{"format_version": '


class Journal:
    """OUT.journal lives until the run ends. Without an OUT, nothing is kept."""

    def __init__(self, out: Path | None, settings: Sequence[str]) -> None:
        """A fingerprint opens with one of `settings`, which all mean the first."""
        self._out, self._settings = out, settings
        self._path = journal_path(out) if out else None
        self._was_killed = bool(self._path and self._path.exists())
        if self._path:
            self._lock = _locked(self._path)
            if self._lock.read(6) == b"SQLite":
                with self._lock:
                    _migrate(self._path)
                    self._lock = _locked(self._path)  # another file by now
        self._answers = Store(self._path, self._fingerprint)

    def take_over(self) -> int:
        """Adopts the answers in OUT, and returns how many lines it has."""
        if not (self._out and self._out.exists()):
            return 0
        count = 0
        with self._out.open("rb") as lines:
            for line in lines:
                place = f"{self._out}, line {count + 1}"
                if not line.endswith(b"\n") and line.startswith(_OPENING[: len(line)]) and self._was_killed:
                    break  # the half line that a kill can leave
                try:
                    row = parse_object(line.decode(), place)
                    is_answer = row["fingerprint"] and from_dict(row).status != "error"
                except (InputError, LookupError, TypeError, ValueError):
                    raise InputError(f"{place} is not from `sopo detect`; choose a new --out") from None
                check_version(row, place)
                if is_answer:
                    self._answers.remember(row)
                count += 1
        return count

    def claim(self, fingerprints: Iterable[str]) -> int:
        """Returns how many of these have no answer yet. Refuses to drop an answer that is not among them."""
        wanted, missing = Store(), 0
        for fingerprint in fingerprints:
            if self._answers.get(fingerprint):
                wanted.remember({"key": fingerprint})
            else:
                missing += 1
        if left := next((key for key in map(self._fingerprint, self._answers) if not wanted.get(key)), None):
            is_ours = left.startswith(self._settings[0])
            cause = "rows that the input lacks" if is_ours else "another model or settings"
            holder = self._out if self._out and self._out.exists() else self._path
            raise InputError(f"{holder} holds results for {cause}; choose a new --out")
        return missing

    def find(self, fingerprint: str) -> Detection | None:
        row = self._answers.get(fingerprint)
        return from_dict(row) if row else None

    def add(self, fingerprint: str, detection: Detection) -> None:
        """A failed row is left out, so that the next run tries it again."""
        if detection.status != "error":
            self._answers.add({"fingerprint": fingerprint, **detection.to_dict()})

    def close(self, is_finished: bool) -> None:
        if self._path:
            if is_finished or not (self._was_killed or self._path.stat().st_size):
                self._path.unlink(missing_ok=True)
            self._lock.close()

    def _fingerprint(self, row: Row) -> str:
        settings, _, text = str(row["fingerprint"]).partition("-")
        return f"{self._settings[0] if settings in self._settings else settings}-{text}"


def journal_path(out: Path) -> Path:
    return out.with_name(out.name + ".journal")


def _locked(path: Path) -> BinaryIO:
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InputError(f"{path.with_suffix('')} is in use by another process") from None
    file.seek(0)
    return file


def _migrate(path: Path) -> None:
    """Release 85b9f50 kept its journal in SQLite. One without a version was killed before any answer."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            query = "SELECT fingerprint, detection FROM answers"
            answers = database.execute(query).fetchall() if version else []
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None
    head = check_version({"format_version": version or 1}, path)
    write_jsonl(path, (head | {"fingerprint": key, **json.loads(detection)} for key, detection in answers))
