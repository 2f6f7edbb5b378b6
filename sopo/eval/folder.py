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
from sopo.eval.rows import cost, score_rows
from sopo.models.origin import Origin, input_hash


class EvalFolder:
    def __init__(
        self,
        path: Path,
        examples: Sequence[Example],
        settings: JsonObject,
        known_as: Sequence[JsonObject] = ({},),
        origin: Origin | None = None,
    ) -> None:
        """Refuses a folder that was begun with other examples, or by another `origin`.

        A folder without that record must have the `settings` and one of `known_as`.
        """
        self.path, self.examples, self._origin = path, examples, origin
        self._log = path / "predictions.jsonl"
        inputs = repr([(e.id, e.context, e.question, e.response) for e in examples])
        settings = {**settings, "examples": hashlib.sha256(inputs.encode()).hexdigest()}
        self._made_from = json_hash([(example.id, input_hash(example)) for example in examples])
        self._record = settings | known_as[0] | {"made_from": self._made_from}
        self.rows: dict[str, JsonObject] = {}
        if (path / "eval.json").exists():
            earlier = read_record(path / "eval.json")
            if changes := self._changes(earlier, [settings | each for each in known_as]):
                raise InputError(f"{path} holds an evaluation with {changes}; choose a new --out")
            # A row that the model never read is tried again.
            self.rows = {row["id"]: row for row in self._store if row.get("failure") not in UNREAD}
        elif self._log.exists() or (path / "scores.json").exists():
            raise InputError(
                f"{path} already holds results that are not from `sopo eval`; choose a new --out"
            )

    def _changes(self, earlier: JsonObject, forms: Sequence[JsonObject]) -> str:
        """What differs from the stored record, in words. If nothing does, the endpoint is held to it."""
        if earlier.get("made_from", self._made_from) != self._made_from:
            return "other examples"
        if not (self._origin and "made_by" in earlier):
            keys = min(([key for key in form if earlier.get(key) != form[key]] for form in forms), key=len)
            return f"other {', '.join(keys)}" if keys else ""
        origin = Origin.from_row(earlier["made_by"])
        if changes := origin.changes(self._origin):
            return f"another model or settings ({'; '.join(changes)})"
        self._origin.served.confirm(origin.served.model, origin.served.sent)
        return ""

    @cached_property
    def _store(self) -> Store:
        return Store(self._log, itemgetter("id"))

    @property
    def missing(self) -> list[Example]:
        return [example for example in self.examples if example.id not in self.rows]

    def begin(self, **notes: object) -> None:
        self._record = notes | self._record
        self._write_record()
        write_jsonl(self._log, self.rows.values())

    def add(self, row: JsonObject) -> None:
        if self._origin and self._origin.to_row() != self._record["made_by"]:  # an endpoint has answered
            self._write_record()
        self.rows[row["id"]] = row
        self._store.add(row)

    def _write_record(self) -> None:
        if self._origin:
            self._record["made_by"] = self._origin.to_row()
        write_record(self.path / "eval.json", self._record)

    def finish(
        self, provenance: JsonObject, metric: str = "span_f1", source: JsonObject | None = None
    ) -> JsonObject:
        write_jsonl(self._log, (self.rows[example.id] for example in self.examples))
        scores = score_rows(self.examples, self.rows.values(), metric)
        scores |= {"cost": cost(self.rows.values()), "data": provenance, "source": source}
        write_record(self.path / "scores.json", scores)
        return scores
