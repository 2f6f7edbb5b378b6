"""The server's log of flagged rows, in a form that `sopo detect` reads."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from sopo.core.console import say
from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, encode, json_line, reading
from sopo.data.fields import NoContext
from sopo.detect.inputs import Turn
from sopo.detect.rates.rate import is_ungrounded

_PRIVATE = 0o600
_OPENING = b'{"flagged_at": '  # Every line begins so.


class FlaggedLog:
    """Appends the texts that were checked, and nothing else of a request, to a file that is private."""

    def __init__(self, path: Path) -> None:
        """Creates the file, and refuses one that cannot be written or that holds anything else."""
        self._path = path
        self._is_failing = False
        if path.suffix != ".jsonl":
            raise InputError(f"{path}: the name of the log must end in .jsonl")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file")
        with reading(path):
            if path.exists() and not _is_flagged_log(path):
                raise InputError(f"{path} is not a log of flagged rows; move it, or choose a new name")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open().close()

    def add(self, turns: Sequence[Turn], detections: Sequence[Detection]) -> None:
        """Logs those turns of one row that are flagged. A fault of the disk costs no client its verdict."""
        unnamed_conversation = uuid4().hex
        rows = [
            _row(turn, found, unnamed_conversation)
            for turn, found in zip(turns, detections, strict=True)
            if found.status == "hallucinated" or is_ungrounded(turn.example)
        ]
        if not rows:
            return
        try:
            self._append(b"".join(encode(json_line(row)) for row in rows))
        except OSError as error:
            if not self._is_failing:
                say(f"Flagged rows are not being logged, since {self._path} cannot be written: {error}")
            self._is_failing = True
        else:
            self._is_failing = False

    def _append(self, lines: bytes) -> None:
        with self._open() as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # A kill or a full disk has left half a line.
                    lines = b"\n" + lines
            file.write(lines)

    def _open(self) -> BinaryIO:
        """Opens the file anew for each write, so that it can be rotated while the server runs."""
        file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, _PRIVATE), "a+b")
        try:
            os.fchmod(file.fileno(), _PRIVATE)
        except OSError:
            file.close()
            raise
        return file


def _is_flagged_log(path: Path) -> bool:
    with path.open("rb") as file:
        return _OPENING.startswith(file.read(len(_OPENING)))


def _row(turn: Turn, found: Detection, unnamed_conversation: str) -> JsonObject:
    row: JsonObject = {"flagged_at": datetime.now(UTC).isoformat(timespec="seconds")}
    conversation = turn.conversation or unnamed_conversation
    made_up_id = f"{conversation}#turn-{turn.turn}" if turn.turn else uuid4().hex
    row["id"] = turn.id or made_up_id
    if turn.conversation or turn.turn:
        row |= {"conversation_id": conversation, "turn": turn.turn}
    example = turn.example
    if isinstance(example, Example):
        row |= {"context": example.passages, "question": example.question, "response": example.response}
    elif isinstance(example, NoContext):
        row |= {"context": [], "question": None, "response": example.response}
    return row | {"sopo_score": found.score, "sopo_flagged": [span.text for span in found.spans]}
