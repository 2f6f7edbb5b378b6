"""Opens what earlier releases stored. All the code that knows an earlier format is here."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, check_version, write_jsonl

# Models


def weights_by_time(files: Iterable[Path]) -> list[str]:
    """Return the identity that the first release gave a model's weights: their names and times of change."""
    return [f"{file.name} {file.stat().st_mtime_ns}" for file in files]


def former_contents(main_files: list[str], other_files: list[str], local_base: list[str]) -> list[list[str]]:
    """Return what earlier releases hashed of a model's folder.

    They left out first the other files and an adapter's base, and later only a base that is on the hub.
    """
    return [main_files, main_files + other_files + local_base]


# Results of `sopo detect`


def convert_sqlite_journal(path: Path) -> None:
    """Rewrite a journal as JSON Lines if it is an SQLite database, as it was in release 85b9f50."""
    with path.open("rb") as file:
        if file.read(6) != b"SQLite":
            return
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            # A database without a version was killed before its first answer.
            query = "SELECT fingerprint, detection FROM answers"
            answers = database.execute(query).fetchall() if version else []
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None
    head = check_version({"format_version": version or 1}, path)
    write_jsonl(path, (head | {"fingerprint": key, **json.loads(detection)} for key, detection in answers))


def former_answer_key(fingerprint: str) -> str:
    """Return the journal's key for an answer from a release that wrote no `made_from`.

    A fingerprint is the digest of the settings, a hyphen, and the digest of the row's text.
    """
    return "text " + fingerprint.partition("-")[2]


def former_origin(line: JsonObject) -> JsonObject | None:
    """Return a `made_by` record for a line from a release that wrote none.

    Only the digest of its settings is known. A row that no model was shown has no origin.
    """
    if not line["fingerprint"]:
        return None
    digest = str(line["fingerprint"]).partition("-")[0]
    return {"model": None, "settings": {}, "served": {}, "known_as": [digest]}


# Runs


class ModelContent(list[str]):
    """What a run stores of a model's files. It also holds what earlier releases stored of the same files."""

    def __init__(self, current: list[str], earlier: list[list[str]]) -> None:
        super().__init__(current)
        self.earlier = earlier


def matches_stored(stored: object, now: object) -> bool:
    """Tell whether a part of a run's identity is as it was stored, by this release or an earlier one."""
    if stored is None or stored == []:  # An earlier release recorded nothing of this part.
        return True
    return stored == now or (isinstance(now, ModelContent) and stored in now.earlier)


def upgrade_config(values: JsonObject) -> JsonObject:
    """Returns a run's stored settings. Earlier rewards also paid for cut answers and empty claims."""
    if "factuality" not in values:
        return values
    return values | {"factuality": {"must_finish": False, "must_inform": False} | values["factuality"]}


def cpu_precision(run_record: JsonObject) -> Literal["fp32", "bf16"]:
    """Returns what the precision `auto` means on a CPU in a run. If the run does not say, it is fp32."""
    return "bf16" if run_record.get("cpu_precision") == "bf16" else "fp32"


def used_onednn(run_record: JsonObject) -> bool:
    """Tell whether a run began with oneDNN's kernels. The releases that did not record it always did."""
    return bool(run_record.get("onednn", True))


def validation_temperature(record: JsonObject) -> float:
    """Return the temperature of a logged validation. The releases that did not record it were greedy."""
    return float(record.get("temperature", 0.0))


def upgrade_summary(summary: JsonObject) -> JsonObject:
    """Return a run's summary with a table of false alarm rates, which is empty if the run recorded none."""
    return {"false_alarm_rate": {}} | summary if "span_f1" in summary else summary


# Recipes


def adopt_former_log(log: Path, former_names: Iterable[Path]) -> None:
    """Rename a judge's log if an earlier release, which identified models otherwise, kept it elsewhere."""
    for path in former_names:
        if path.exists() and not log.exists():
            path.rename(log)


def upgrade_calibration(record: JsonObject) -> JsonObject:
    """Return a belief tree's calibration with the fields that earlier releases did not write."""
    return {"threshold": 0.5, "judge_content": []} | record
