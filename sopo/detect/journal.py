"""Answers on disk as they arrive, in any order, so that a kill or a stalled row loses none."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.files import FORMAT_VERSION, check_version, parse_object

_OPENING = b'{"format_version": '
_SET_UP = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (fingerprint TEXT PRIMARY KEY, detection TEXT, wanted INTEGER);
UPDATE answers SET wanted = 0;
PRAGMA user_version = {FORMAT_VERSION};
"""


class Journal:
    """OUT.journal lives until the run ends. Without an OUT it is a temporary file."""

    def __init__(self, out: Path | None) -> None:
        self._out, self._path = out, out.with_name(out.name + ".journal") if out else None
        self._has_news = bool(self._path and self._path.exists())  # answers that OUT may lack
        self._db = sqlite3.connect(self._path or "", isolation_level=None, timeout=0)
        try:
            if version := self._db.execute("PRAGMA user_version").fetchone()[0]:
                check_version({"format_version": version}, self._path)
            self._db.executescript(_SET_UP)
        except (sqlite3.Error, InputError) as error:
            self._db.close()
            is_locked = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            cause = f"{out} is in use by another process" if is_locked else f"{self._path}: {error}"
            raise InputError(cause) from None

    def take_over(self) -> int:
        """Adopts the answers in OUT, and returns how many lines it has."""
        if not (self._out and self._out.exists()):
            return 0
        count = 0
        with self._db, self._out.open("rb") as lines:
            self._db.execute("BEGIN")
            for line in lines:
                place = f"{self._out}, line {count + 1}"
                if not line.endswith(b"\n") and line.startswith(_OPENING[: len(line)]) and self._has_news:
                    break  # the half line that a kill can leave
                try:
                    row = parse_object(line.decode(), place)
                    fingerprint, detection = row["fingerprint"], from_dict(row)
                except (InputError, LookupError, TypeError, ValueError):
                    raise InputError(f"{place} is not from `sopo detect`; choose a new --out") from None
                check_version(row, place)
                self._store(fingerprint, detection)
                count += 1
        return count

    def claim(self, fingerprints: Iterable[str], settings: str) -> int:
        """Returns how many of these have no answer yet. Refuses to drop an answer that is not among them."""
        claim = "UPDATE answers SET wanted = 1 WHERE fingerprint = ?"
        with self._db:
            self._db.execute("BEGIN")
            missing = sum(not self._db.execute(claim, [name]).rowcount for name in fingerprints)
        if left := self._db.execute("SELECT fingerprint FROM answers WHERE NOT wanted").fetchone():
            cause = (
                "rows that the input lacks" if left[0].startswith(settings) else "another model or settings"
            )
            holder = self._out if self._out and self._out.exists() else self._path
            raise InputError(f"{holder} holds results for {cause}; choose a new --out")
        return missing

    def find(self, fingerprint: str) -> Detection | None:
        row = self._db.execute(
            "SELECT detection FROM answers WHERE fingerprint = ?", [fingerprint]
        ).fetchone()
        return from_dict(json.loads(row[0])) if row else None

    def add(self, fingerprint: str, detection: Detection) -> None:
        self._has_news |= self._store(fingerprint, detection)

    def close(self, is_finished: bool) -> None:
        self._db.close()
        if self._path and (is_finished or not self._has_news):
            self._path.unlink(missing_ok=True)

    def _store(self, fingerprint: str, detection: Detection) -> bool:
        """A failed row is left out, so that the next run tries it again."""
        if is_answer := detection.status != "error":
            stored = json.dumps(detection.to_dict())
            self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, 0)", [fingerprint, stored])
        return is_answer
