import json
import shutil
import sqlite3
from contextlib import closing

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.detect.journal import Journal
from sopo.models.origin import Origin

CLEAN, ORIGIN = Detection(status="clean"), Origin(known_as=["s"])
EXAMPLE = Example(id="a", context="In 1978.", response="In 1987.")
SET_UP = "PRAGMA journal_mode = WAL; CREATE TABLE answers (fingerprint TEXT, detection TEXT, wanted INTEGER);"


def killed(tmp_path, script):
    """The files of a journal that is still open."""
    (live := tmp_path / "live").mkdir()
    with closing(sqlite3.connect(live / "out.journal", isolation_level=None)) as database:
        database.executescript(SET_UP + script)
        return shutil.copytree(live, tmp_path / "killed") / "out"


def test_answers_that_are_only_in_the_write_ahead_log_are_kept(tmp_path):
    answer, key = json.dumps(CLEAN.to_dict()), "s-2a141a8a174ac0a3e0074ea5"
    out = killed(tmp_path, f"PRAGMA user_version = 1; INSERT INTO answers VALUES ('{key}', '{answer}', 1);")
    assert Journal(out, ORIGIN).find(EXAMPLE) == CLEAN


def test_a_journal_killed_before_its_first_answer_opens(tmp_path):
    assert Journal(killed(tmp_path, ""), ORIGIN).claim([EXAMPLE]) == 1
