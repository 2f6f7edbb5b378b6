"""An evaluation's folder: its settings, its predictions as they arrive, and its scores."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row, append_jsonl, read_log, read_record, write_jsonl, write_record
from sopo.eval.inference import cost, score_rows


class EvalFolder:
    def __init__(self, path: Path, examples: Sequence[Example], settings: Row) -> None:
        """Refuses a folder that was begun with other `settings` or examples."""
        self.path, self.examples = path, examples
        self._log = path / "predictions.jsonl"
        inputs = repr(
            [(example.id, example.context, example.question, example.response) for example in examples]
        )
        self._settings = {**settings, "examples": hashlib.sha256(inputs.encode()).hexdigest()}
        self.rows: dict[str, Row] = {}
        if (path / "eval.json").exists():
            earlier = read_record(path / "eval.json")
            if changed := [key for key, value in self._settings.items() if earlier.get(key) != value]:
                raise InputError(
                    f"{path} holds an evaluation with other {', '.join(changed)}; choose a new --out"
                )
            # A row that the model never read is tried again.
            self.rows = {row["id"]: row for row in read_log(self._log) if "output" in row}
        elif self._log.exists() or (path / "scores.json").exists():
            raise InputError(
                f"{path} already holds results that are not from `sopo eval`; choose a new --out"
            )

    @property
    def missing(self) -> list[Example]:
        return [example for example in self.examples if example.id not in self.rows]

    def begin(self) -> None:
        write_record(self.path / "eval.json", self._settings)
        write_jsonl(self._log, self.rows.values())

    def add(self, row: Row) -> None:
        self.rows[row["id"]] = row
        append_jsonl(self._log, row)

    def finish(self, provenance: Row, metric: str = "span_f1", source: Row | None = None) -> Row:
        write_jsonl(self._log, (self.rows[example.id] for example in self.examples))
        scores = score_rows(self.examples, self.rows.values(), metric)
        scores |= {"cost": cost(self.rows.values()), "data": provenance, "source": source}
        write_record(self.path / "scores.json", scores)
        return scores
