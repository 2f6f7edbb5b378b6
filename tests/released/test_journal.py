import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from sopo import InputError
from sopo.core.detection import Detection
from sopo.detect.journal import Journal

CLEAN = Detection(status="clean")
SET_UP = "PRAGMA journal_mode = WAL; CREATE TABLE answers (fingerprint TEXT, detection TEXT, wanted INTEGER);"


def killed(tmp_path, script):
    """The files of a journal that is still open."""
    (live := tmp_path / "live").mkdir()
    with closing(sqlite3.connect(live / "out.journal", isolation_level=None)) as database:
        database.executescript(SET_UP + script)
        return shutil.copytree(live, tmp_path / "killed") / "out"


def test_answers_that_are_only_in_the_write_ahead_log_are_kept_and_locked(tmp_path):
    answer = json.dumps(CLEAN.to_dict())
    out = killed(tmp_path, f"PRAGMA user_version = 1; INSERT INTO answers VALUES ('s-1', '{answer}', 1);")
    journal = Journal(out, ["s"])
    assert journal.find("s-1") == CLEAN
    with pytest.raises(InputError, match="out is in use"):
        Journal(out, ["s"])
    journal.close(is_finished=True)


def test_a_journal_killed_before_its_first_answer_opens(tmp_path):
    journal = Journal(killed(tmp_path, ""), ["s"])
    assert journal.claim(["s-1"]) == 1
    journal.close(is_finished=True)
