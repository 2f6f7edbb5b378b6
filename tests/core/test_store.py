import pytest

from sopo import InputError
from sopo.core.store import Store


def test_the_last_record_of_a_key_outlives_a_kill_in_mid_line(tmp_path):
    path = tmp_path / "log.jsonl"
    for value in ("first", "\ud83d"):
        Store(path).add({"key": "a", "value": value})
    path.write_bytes(path.read_bytes() + b'{"format_version": 1, "key": "b", "va')
    Store(path).add({"key": "c", "value": None})
    assert {record["key"]: record["value"] for record in Store(path)} == {"a": "\ud83d", "c": None}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"format_version": 2, "key": 1}', "format version 2"),
        ("[]", "expected one JSON object"),
        ('{"format_version": 1}', "no `key`"),
    ],
)
def test_a_foreign_line_is_named_and_left_alone(tmp_path, line, cause):
    (path := tmp_path / "log.jsonl").write_text(f"{line}\n")
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        Store(path)
    assert path.read_text() == f"{line}\n"


def test_the_records_around_a_hole_of_zeros_are_kept(tmp_path):
    path = tmp_path / "log.jsonl"
    Store(path).add({"key": "a"})
    path.write_bytes(path.read_bytes() + b'\0\0\0\0"key": "b"}\n')
    Store(path).add({"key": "c"})
    assert [record["key"] for record in Store(path)] == ["a", "c"]
