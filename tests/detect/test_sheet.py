import csv
import json
import os

from pyarrow import parquet

from tests.support.examples import save

ROWS = [
    {"contexts": ["In 1.", "é"], "answer": '=HYPERLINK("x") 2', "n": -3, "=own": {"a": 1}, "big": 2**60},
    {"contexts": [], "answer": "@In\r\n1.", "n": 0.5, "=own": "\ud800", "is_new": True},
]


def test_csv_keeps_the_users_columns_and_holds_no_formula(detect, endpoint, tmp_path):
    source, out = save(tmp_path / "logs.jsonl", ROWS), tmp_path / "out.csv"
    assert detect(source, "--out", out)[0] == 1
    with out.open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert out.read_bytes().startswith(b"\xef\xbb\xbfcontexts,answer,n,'=own,big,is_new,sopo_row,")
    assert [first[name] for name in ("answer", "n", "sopo_status", "sopo_flagged", "sopo_spans")] == [
        *['\'=HYPERLINK("x") 2', "-3", "hallucinated", "2", "[[16, 17]]"]
    ]
    assert json.loads(first["contexts"]) == ROWS[0]["contexts"]
    assert [second[name] for name in ("answer", "sopo_failure", "sopo_spans")] == [
        "'@In\r\n1.",
        "no_context",
        "",
    ]
    assert (detect(source, "--out", out)[0], len(endpoint.requests)) == (1, 1)


def test_parquet_keeps_types_where_a_column_has_one(detect, tmp_path):
    detect(save(tmp_path / "logs.jsonl", ROWS), "--out", tmp_path / "out.parquet")
    table = parquet.read_table(tmp_path / "out.parquet")
    columns = table.to_pydict()
    for name in ("contexts", "answer", "n", "big", "is_new"):
        assert columns[name] == [row.get(name) for row in ROWS]
    assert (columns["=own"], columns["sopo_status"]) == (['{"a": 1}', "\\ud800"], ["hallucinated", "error"])
    assert table.schema.field("sopo_score").type == "double"


def test_a_sheet_that_is_anothers_or_was_edited_is_not_replaced(detect, tmp_path):
    source, out, other = save(tmp_path / "logs.jsonl", ROWS[:1]), tmp_path / "out.csv", tmp_path / "other.csv"
    assert detect(source, "--out", out)[0] == 0
    for path in (out, other):
        path.write_text("my notes")
        os.utime(path, (0, 0))  # a copy or a checkout leaves times in any order
        assert (detect(source, "--out", path)[0], path.read_text()) == (2, "my notes")


def test_a_sheet_that_is_saved_while_the_batch_runs_is_not_replaced(detect, endpoint, tmp_path):
    def save_notes(_):
        out.write_text("my notes")
        return '{"hallucination list": []}'

    source, out = save(tmp_path / "logs.jsonl", ROWS[:1]), tmp_path / "out.csv"
    endpoint.answer = save_notes
    assert (detect(source, "--out", out)[0], out.read_text()) == (2, "my notes")
    out.unlink()
    assert (detect(source, "--out", out)[0], len(endpoint.requests)) == (0, 1)
