"""An evaluation's folder: its settings, its predictions as they arrive, and its scores."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from sopo.core.detection import UNREAD
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, read_record, write_jsonl, write_record
from sopo.core.store import Store, json_hash
from sopo.eval.metrics import Scores
from sopo.eval.rows import cost, score_rows
from sopo.models.origin import Origin, input_hash


class EvalFolder:
    """One model's evaluation on one set of rows. Call `begin`, `add` each missing row, and `finish`."""

    def __init__(
        self,
        path: Path,
        examples: Sequence[Example],
        settings: JsonObject,
        known_as: Sequence[JsonObject] = ({},),
        origin: Origin | None = None,
    ) -> None:
        """Read the folder's earlier rows, and refuse it if other examples or another detector began it.

        The detector is known by its `origin`. Where the folder or the caller has none, the folder must
        hold the same `settings`, and one of the model's identities in `known_as`.
        """
        self.path = path
        self.examples = examples
        self.rows: dict[str, JsonObject] = {}
        self._origin = origin
        self._log = path / "predictions.jsonl"
        self._made_from = json_hash([(example.id, input_hash(example)) for example in examples])
        texts = repr([(each.id, each.context, each.question, each.response) for each in examples])
        settings = settings | {"examples": hashlib.sha256(texts.encode()).hexdigest()}
        self._record = settings | known_as[0] | {"made_from": self._made_from}
        if (path / "eval.json").exists():
            accepted = [settings | identity for identity in known_as]
            if changes := self._changes(read_record(path / "eval.json"), accepted):
                raise InputError(f"{path} holds an evaluation with {changes}; choose a new --out")
            # A row that the model never read is tried again.
            self.rows = {row["id"]: row for row in self._store if row.get("failure") not in UNREAD}
        elif self._log.exists() or (path / "scores.json").exists():
            raise InputError(
                f"{path} already holds results that are not from `sopo eval`; choose a new --out"
            )

    @property
    def missing(self) -> list[Example]:
        return [example for example in self.examples if example.id not in self.rows]

    def begin(self, **notes: object) -> None:
        """Write eval.json, with these further `notes`, and keep only the rows that need no new attempt."""
        self._record = notes | self._record
        self._write_record()
        write_jsonl(self._log, self.rows.values())

    def add(self, row: JsonObject) -> None:
        """Append a line to predictions.jsonl."""
        # An endpoint's first reply tells which model it serves, and that belongs in the record.
        if self._origin and self._origin.to_row() != self._record["made_by"]:
            self._write_record()
        self.rows[row["id"]] = row
        self._store.add(row)

    def finish(
        self, provenance: JsonObject, metric: str = "span_f1", source: JsonObject | None = None
    ) -> Scores:
        """Put the predictions in the examples' order, and write and return their scores."""
        write_jsonl(self._log, (self.rows[example.id] for example in self.examples))
        scores = score_rows(self.examples, self.rows.values(), metric)
        scores["cost"] = cost(self.rows.values())
        scores["data"] = provenance
        scores["source"] = source
        write_record(self.path / "scores.json", dict(scores))
        return scores

    def _changes(self, earlier: JsonObject, accepted: Sequence[JsonObject]) -> str:
        """Say what differs from the stored record. If nothing does, hold the endpoint to that record."""
        if earlier.get("made_from", self._made_from) != self._made_from:
            return "other examples"
        if self._origin is None or "made_by" not in earlier:
            differences = [[key for key in each if earlier.get(key) != each[key]] for each in accepted]
            fewest = min(differences, key=len)
            return f"other {', '.join(fewest)}" if fewest else ""
        origin = Origin.from_row(earlier["made_by"])
        if changes := origin.changes(self._origin):
            return f"another model or settings ({'; '.join(changes)})"
        self._origin.served.confirm(origin.served.model, origin.served.sent)
        return ""

    @cached_property
    def _store(self) -> Store:
        return Store(self._log, itemgetter("id"))

    def _write_record(self) -> None:
        if self._origin:
            self._record["made_by"] = self._origin.to_row()
        write_record(self.path / "eval.json", self._record)
