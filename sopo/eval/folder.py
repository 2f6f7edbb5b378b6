"""An evaluation's folder: its settings, its predictions as they arrive, and its scores."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from sopo.core.detection import UNREAD
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row, read_record, write_jsonl, write_record
from sopo.core.store import Store
from sopo.eval.rows import cost, score_rows


class EvalFolder:
    def __init__(
        self, path: Path, examples: Sequence[Example], settings: Row, known_as: Sequence[Row] = ({},)
    ) -> None:
        """Refuses a folder that was begun with other `settings` or examples, or under none of `known_as`."""
        self.path, self.examples = path, examples
        self._log = path / "predictions.jsonl"
        inputs = repr([(e.id, e.context, e.question, e.response) for e in examples])
        settings = {**settings, "examples": hashlib.sha256(inputs.encode()).hexdigest()}
        self._settings = settings | known_as[0]
        self.rows: dict[str, Row] = {}
        if (path / "eval.json").exists():
            earlier = read_record(path / "eval.json")
            changes = (
                [key for key, value in (settings | each).items() if earlier.get(key) != value]
                for each in known_as
            )
            if changed := min(changes, key=len):
                raise InputError(
                    f"{path} holds an evaluation with other {', '.join(changed)}; choose a new --out"
                )
            # A row that the model never read is tried again.
            self.rows = {row["id"]: row for row in self._store if row.get("failure") not in UNREAD}
        elif self._log.exists() or (path / "scores.json").exists():
            raise InputError(
                f"{path} already holds results that are not from `sopo eval`; choose a new --out"
            )

    @cached_property
    def _store(self) -> Store:
        return Store(self._log, itemgetter("id"))

    @property
    def missing(self) -> list[Example]:
        return [example for example in self.examples if example.id not in self.rows]

    def begin(self, **notes: object) -> None:
        write_record(self.path / "eval.json", notes | self._settings)
        write_jsonl(self._log, self.rows.values())

    def add(self, row: Row) -> None:
        self.rows[row["id"]] = row
        self._store.add(row)

    def finish(self, provenance: Row, metric: str = "span_f1", source: Row | None = None) -> Row:
        write_jsonl(self._log, (self.rows[example.id] for example in self.examples))
        scores = score_rows(self.examples, self.rows.values(), metric)
        scores |= {"cost": cost(self.rows.values()), "data": provenance, "source": source}
        write_record(self.path / "scores.json", scores)
        return scores
