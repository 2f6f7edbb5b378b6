"""Reads a finished result of `sopo detect` for a comparison, and refuses one that is not whole."""

import gzip
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from sopo.core.errors import InputError
from sopo.core.files import reading
from sopo.detect.journal import journal_path
from sopo.detect.rates.rate import Outcome
from sopo.detect.results.seal import is_unedited
from sopo.detect.results.sheet import lines_file
from sopo.detect.stored import Census, Line, read_lines
from sopo.models.origin import Origin

_AGAIN = "run its `sopo detect` again"


class Verdict(NamedTuple):
    id: str
    outcome: Outcome
    source: str  # stands for its context
    has_own_id: bool = True  # and not only its row number


@dataclass
class Result:
    verdicts: list[Verdict]
    origins: list[Origin]  # each once
    is_recorded: bool = True  # an earlier release's lines do not say that they are all there
    hides_claims: bool = False  # nor whether a row without a context made claims


def read_result(out: Path) -> Result:
    path = lines_file(out)
    if journal_path(path).exists():
        raise InputError(f"{out} is not finished; {_AGAIN}")
    if path != out and not is_unedited(out):
        raise InputError(f"{out} is cut off, was edited or has lost its hash; its verdicts are in {path}")
    result, census = Result([], []), Census()
    with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        for line in read_lines(file, path, "to score predictions, pass --data"):
            census.add(line)
            result.verdicts.append(_verdict(line))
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
    """How the detectors differ, between the two results or within one that was joined of several."""
    pairs = combinations([*old.origins, *new.origins], 2)
    return list(dict.fromkeys(change for earlier, later in pairs for change in earlier.changes(later)))


def _verdict(line: Line) -> Verdict:
    name, source = str(line.row.get("id")), line.row.get("source_id")
    if line.detection.status != "error" and not source:
        raise InputError(f"{line.place} has no `source_id`; {_AGAIN}, which keeps its verdicts")
    outcome: Outcome = "ungrounded" if line.row.get("ungrounded") else line.detection.status
    is_numbered = name.rpartition(":")[2].removeprefix("row-") == str(line.row.get("row"))
    return Verdict(name, outcome, str(source or line.place), has_own_id=not is_numbered)
