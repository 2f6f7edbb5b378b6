"""Answers on disk as they arrive, in any order, so that a kill or a stalled row loses none."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, encode, json_line, whole_file
from sopo.core.migrations import convert_sqlite_journal
from sopo.core.store import Store, json_hash
from sopo.detect.stored import CutOff, origin_of, read_lines
from sopo.models.origin import Origin, input_hash

_ADVICE = "choose a new --out"
_TEXT = "text "  # opens the key of an answer that an earlier release stored


class Journal:
    """OUT.journal lives until the run ends. Without an OUT, nothing is kept. The caller holds OUT's lock."""

    def __init__(self, out: Path | None, origin: Origin) -> None:
        self._out, self._origin = out, origin
        self._path = journal_path(out) if out else None
        self._was_killed = bool(self._path and self._path.exists())
        if self._path and self._was_killed:
            convert_sqlite_journal(self._path)
        self._answers = Store(self._path, _key)
        self._wanted = Store()
        self.earlier_lines = 0  # of OUT

    def take_over(self) -> None:
        """Adopts the answers in OUT and beside it, and refuses any that has another origin."""
        out = self._out
        for row in self._answers:
            self._confirm(origin_of(row), self._path)
        if not (out and out.exists()):
            return
        if spare_path(out).exists():
            self._adopt(spare_path(out))
        self.earlier_lines = self._adopt(out)

    def claim(self, examples: Iterable[Example]) -> int:
        """Notes the rows of this run, and returns how many of them have no answer yet."""
        missing = 0
        for example in examples:
            for key in _keys(example):
                self._wanted.remember({"key": key})
            missing += not self.find(example)
        return missing

    def check_unclaimed(self, others: Iterable[Example]) -> None:
        """Refuses answers for rows that are neither in this run nor among `others`."""
        if not any(self._unclaimed()):
            return
        known = Store()
        for key in (key for example in others for key in _keys(example)):
            known.remember({"key": key})
        if not all(known.get(_key(row)) for row in self._unclaimed()):
            holder = self._out if self.earlier_lines else self._path
            raise InputError(f"{holder} holds results for rows that the input lacks; {_ADVICE}")

    def keep_unclaimed(self) -> None:
        """A grown log has another sample. Answers that fell out of it are kept for a later, larger one."""
        if self._out and any(self._unclaimed()):
            with whole_file(spare_path(self._out)) as file:
                file.writelines(encode(json_line(row)) for row in self._unclaimed())
        elif self._out and not self.earlier_lines:
            spare_path(self._out).unlink(missing_ok=True)  # its result has been deleted

    def find(self, example: Example) -> Detection | None:
        row = next(filter(None, map(self._answers.get, _keys(example))), None)
        return from_dict(row) if row else None

    def add(self, example: Example, detection: Detection) -> None:
        """A failed row is left out, so that the next run tries it again."""
        if detection.status != "error":
            self._answers.add(detection.to_dict() | self.stamp(example))

    def stamp(self, example: Example | None) -> JsonObject:
        """What a line says of its making. None is a row that could not be read."""
        if example is None:
            return {"fingerprint": None, "made_by": self._origin.to_row()}
        made_from, text = _keys(example)
        fingerprint = f"{self._origin.known_as[0]}-{text.removeprefix(_TEXT)}"
        return {"fingerprint": fingerprint, "made_from": made_from, "made_by": self._origin.to_row()}

    def close(self, is_finished: bool) -> None:
        if self._path and (is_finished or not (self._was_killed or self._path.stat().st_size)):
            self._path.unlink(missing_ok=True)

    def _adopt(self, path: Path) -> int:
        count = 0
        with path.open("rb") as file:
            try:
                for line in read_lines(file, path, _ADVICE):
                    count += 1
                    if line.detection.status != "error":
                        self._confirm(line.origin, path)
                        self._answers.remember(line.row)
            except CutOff as cut:
                if not (count or self._was_killed):  # nothing else shows that the file is ours
                    raise InputError(f"{path}, line 1 is not from `sopo detect`; {_ADVICE}") from cut
        return count

    def _confirm(self, earlier: Origin | None, path: Path | None) -> None:
        """The endpoint must go on as it began, so this run's record learns what the earlier one knew."""
        if earlier is None:
            return
        if changes := earlier.changes(self._origin):
            causes = "; ".join(changes)
            raise InputError(f"{path} holds results for another model or settings ({causes}); {_ADVICE}")
        self._origin.served.confirm(earlier.served.model, earlier.served.sent)

    def _unclaimed(self) -> Iterator[JsonObject]:
        return (row for row in self._answers if not self._wanted.get(_key(row)))


def journal_path(out: Path) -> Path:
    return out.with_name(out.name + ".journal")


def spare_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.spare")


def _keys(example: Example) -> tuple[str, str]:
    """An answer is kept under the first. Earlier releases' key does not tell where passages end."""
    text = json_hash([example.context, example.question, example.response])[:24]
    return input_hash(example), _TEXT + text


def _key(row: JsonObject) -> str:
    return str(row.get("made_from") or _TEXT + str(row["fingerprint"]).partition("-")[2])
