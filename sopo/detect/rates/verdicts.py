"""What a rate needs to know of a row, and how to read that from a finished result of `sopo detect`."""

import gzip
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import reading
from sopo.data.labelled import source_of
from sopo.detect.journal import journal_path
from sopo.detect.logs import Item
from sopo.detect.rates.rate import Outcome, is_ungrounded
from sopo.detect.results.seal import is_unedited
from sopo.detect.results.sheet import lines_file
from sopo.detect.stored import Census, Line, read_lines
from sopo.models.origin import Origin

_RUN_AGAIN = "run its `sopo detect` again"


class Verdict(NamedTuple):
    id: str
    outcome: Outcome
    source: str  # Rows with the same context have the same source. A row without a context has its own.
    has_own_id: bool = True  # This is False if the id is only a row number.
    conversation: str | None = None


@dataclass
class Result:
    """A stored result of `sopo detect`."""

    verdicts: list[Verdict] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)  # What made its lines, each once.
    # An earlier release recorded neither that a result is whole, nor whether a row was ungrounded.
    is_recorded: bool = True
    hides_claims: bool = False


def verdict_of(item: Item, detection: Detection) -> Verdict:
    """Returns the verdict on a row that has just been checked."""
    if isinstance(item.example, Example):
        source = item.example.source_id or source_of(item.example.context)
    else:
        source = f"position {item.position}"
    outcome: Outcome = "ungrounded" if is_ungrounded(item.example) else detection.status
    return Verdict(item.id, outcome, source, _is_own_id(item.id, item.number), item.conversation)


def read_result(out: Path) -> Result:
    """Reads the result that `--out` named, and refuses one that is unfinished, cut off or edited."""
    path = lines_file(out)
    if journal_path(path).exists():
        raise InputError(f"{out} is not finished; {_RUN_AGAIN}")
    if path != out and not is_unedited(out):
        raise InputError(f"{out} is cut off, was edited or has lost its hash; its verdicts are in {path}")
    result, census = Result(), Census()
    opener = gzip.open if path.suffix == ".gz" else open
    with reading(path), opener(path, "rb") as file:
        for line in read_lines(file, path, "to score predictions, pass --data"):
            census.add(line)
            result.verdicts.append(_stored_verdict(line))
            if line.origin and line.origin not in result.origins:
                result.origins.append(line.origin)
            if not line.is_recorded:
                result.is_recorded = False
                result.hides_claims |= line.detection.failure == "no_context"
    census.check(path)
    if all(verdict.outcome == "error" for verdict in result.verdicts):
        raise InputError(f"{path} has no checked row")
    return result


def detector_changes(old: Result, new: Result) -> list[str]:
    """Lists how the detectors differ, between the two results or within one that was joined of several."""
    changes = []
    for earlier, later in combinations([*old.origins, *new.origins], 2):
        changes += earlier.changes(later)
    return list(dict.fromkeys(changes))


def _stored_verdict(line: Line) -> Verdict:
    name, source = str(line.row.get("id")), line.row.get("source_id")
    if line.detection.status != "error" and not source:
        raise InputError(f"{line.place} has no `source_id`; {_RUN_AGAIN}, which keeps its verdicts")
    return Verdict(
        id=name,
        outcome="ungrounded" if line.row.get("ungrounded") else line.detection.status,
        source=str(source or line.place),
        has_own_id=_is_own_id(name, line.row.get("row")),
        conversation=line.row.get("conversation"),
    )


def _is_own_id(name: str, row_number: object) -> bool:
    """Tells the user's id from those that SOPO makes up: `7`, `row-7`, `FILE:7` and `7#turn-2`."""
    without_turn = name.rsplit("#", maxsplit=1)[0]
    without_file = without_turn.rpartition(":")[2]
    return without_file.removeprefix("row-") != str(row_number)
