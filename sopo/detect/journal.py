"""Keeps answers on disk as they arrive, in any order, so that a kill or a stalled row loses none."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sopo.core.detection import Detection, from_dict
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, encode, json_line, whole_file
from sopo.core.migrations import convert_sqlite_journal, former_answer_key
from sopo.core.store import Store, json_hash
from sopo.detect.stored import CutOff, origin_of, read_lines
from sopo.models.origin import Origin, input_hash

_ADVICE = "choose a new --out"


class Journal:
    """The answers of one job, by the input that each was given for.

    They come from three files: the result OUT of an earlier run; OUT.journal, which holds new answers until
    a run ends; and a hidden spare file with answers that the last run did not need. Without an OUT, nothing
    is written. The caller holds OUT's lock.
    """

    def __init__(self, out: Path | None, origin: Origin) -> None:
        self._out = out
        self._origin = origin
        self._path = journal_path(out) if out else None
        self._was_killed = bool(self._path and self._path.exists())
        if self._path and self._was_killed:
            convert_sqlite_journal(self._path)
        self._answers = Store(self._path, _key_of_answer)
        self._claimed = Store()  # the keys of this run's rows
        self.earlier_lines = 0  # the lines that OUT had before this run

    def find(self, example: Example) -> Detection | None:
        """Return the stored answer for this input, if there is one."""
        for key in self._keys(example):
            if answer := self._answers.get(key):
                return from_dict(answer)
        return None

    def add(self, example: Example, detection: Detection) -> None:
        """Store an answer. A failure is left out, so that the next run tries its row again."""
        if detection.status != "error":
            self._answers.add(detection.to_dict() | self.stamp(example))

    def stamp(self, example: Example | InputError) -> JsonObject:
        """Return the fields of a line that say what it was made from, and by which detector."""
        made_by = self._origin.to_row()
        if isinstance(example, InputError):
            return {"fingerprint": None, "made_by": made_by}
        return {
            "fingerprint": self._fingerprint(example),
            "made_from": input_hash(example),
            "made_by": made_by,
        }

    def close(self, is_finished: bool) -> None:
        """Remove the journal's file if the run has finished, or if it made the file and left it empty."""
        if self._path is None:
            return
        if is_finished or (not self._was_killed and self._path.stat().st_size == 0):
            self._path.unlink(missing_ok=True)

    # Resuming calls the next four methods in this order.

    def take_over(self) -> None:
        """Adopt the answers of earlier runs, and refuse any that another detector gave."""
        for answer in self._answers:
            self._confirm(origin_of(answer), self._path)
        if self._out and self._out.exists():
            if spare_path(self._out).exists():
                self._adopt(spare_path(self._out))
            self.earlier_lines = self._adopt(self._out)

    def claim(self, examples: Iterable[Example]) -> int:
        """Note the rows of this run, and return how many of them have no answer yet."""
        missing = 0
        for example in examples:
            self._note_keys(example, self._claimed)
            if self.find(example) is None:
                missing += 1
        return missing

    def check_unclaimed(self, others: Iterable[Example]) -> None:
        """Refuse to go on if there are answers for rows that are neither in this run nor among `others`."""
        if not any(self._unclaimed()):
            return
        allowed = Store()
        for example in others:
            self._note_keys(example, allowed)
        if not all(allowed.get(_key_of_answer(answer)) for answer in self._unclaimed()):
            holder = self._out if self.earlier_lines else self._path
            raise InputError(
                f"{holder} holds results for rows that the input lacks, or that are now read with another "
                f"context; {_ADVICE}"
            )

    def keep_unclaimed(self) -> None:
        """Write the answers that this run does not need to the spare file, for a later, larger sample."""
        if self._out is None:
            return
        if any(self._unclaimed()):
            with whole_file(spare_path(self._out)) as file:
                file.writelines(encode(json_line(answer)) for answer in self._unclaimed())
        elif not self.earlier_lines:
            spare_path(self._out).unlink(missing_ok=True)  # the result that it belonged to was deleted

    def _adopt(self, path: Path) -> int:
        """Index the answers in a file of result lines, and return its number of lines."""
        count = 0
        with path.open("rb") as file:
            try:
                for line in read_lines(file, path, _ADVICE):
                    count += 1
                    if line.detection.status != "error":
                        self._confirm(line.origin, path)
                        self._answers.remember(line.row)
            except CutOff as cut:
                if count == 0 and not self._was_killed:  # nothing else shows that the file is ours
                    raise InputError(f"{path}, line 1 is not from `sopo detect`; {_ADVICE}") from cut
        return count

    def _confirm(self, earlier: Origin | None, path: Path | None) -> None:
        """Refuse an answer from another detector, and hold the endpoint to the model that gave this one."""
        if earlier is None:
            return
        if changes := earlier.changes(self._origin):
            causes = "; ".join(changes)
            raise InputError(f"{path} holds results for another model or settings ({causes}); {_ADVICE}")
        self._origin.served.confirm(earlier.served.model, earlier.served.sent)

    def _unclaimed(self) -> Iterator[JsonObject]:
        return (answer for answer in self._answers if not self._claimed.get(_key_of_answer(answer)))

    def _note_keys(self, example: Example, keys: Store) -> None:
        for key in self._keys(example):
            keys.remember({"key": key})

    def _keys(self, example: Example) -> tuple[str, str]:
        """Return the key of this input's answer, and the key that it had in earlier releases."""
        return input_hash(example), former_answer_key(self._fingerprint(example))

    def _fingerprint(self, example: Example) -> str:
        text = json_hash([example.context, example.question, example.response])[:24]
        return f"{self._origin.known_as[0]}-{text}"


def journal_path(out: Path) -> Path:
    return out.with_name(out.name + ".journal")


def spare_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.spare")


def _key_of_answer(answer: JsonObject) -> str:
    return str(answer.get("made_from") or former_answer_key(str(answer["fingerprint"])))
