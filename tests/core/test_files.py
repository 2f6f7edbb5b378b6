import pytest

from sopo import InputError
from sopo.core.files import append_jsonl, lock_folder, read_log, read_record


def test_a_log_loses_only_the_half_line_that_a_kill_left(tmp_path):
    path = tmp_path / "log.jsonl"
    rows = [{"text": "line\u2028break"}, {"text": "\ud83d"}]
    for row in rows:
        append_jsonl(path, row)
    path.write_bytes(path.read_bytes() + '{"text": "é'.encode()[:-1])
    assert read_log(path) == rows


def test_a_record_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"run\.json: format version 99"):
        read_record(tmp_path / "run.json")


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with lock_folder(tmp_path), pytest.raises(InputError, match="in use"):
        lock_folder(tmp_path)
