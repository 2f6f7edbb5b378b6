import csv
import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from sopo import load_examples
from sopo.core.table import disarm, rearm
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


def test_parquet_in_and_out_keeps_every_type(detect, tmp_path):
    table = pyarrow.table(
        {
            "context": ["In 1.", "In 2."],
            "response": ["In 1.", "In 3."],
            "at": pyarrow.array([datetime(2024, 5, 6, 7, tzinfo=UTC), None], pyarrow.timestamp("ms", "UTC")),
            "day": [date(2024, 5, 6), date(2024, 5, 7)],
            "cost": [Decimal("1.10"), Decimal("22.05")],
            "vector": pyarrow.array([[0.5, 1.5], []], pyarrow.list_(pyarrow.float32())),
            "user": [{"name": "A", "since": date(2020, 1, 1)}, None],
            "tags": pyarrow.array([[("a", 1)], []], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
            "app": pyarrow.array(["a", "a"]).dictionary_encode(),
            "raw": [b"\xff", b""],
            "unset": pyarrow.array([None, None], pyarrow.int16()),
        }
    )
    source, out = tmp_path / "logs.parquet", tmp_path / "out.parquet"
    parquet.write_table(table, source)
    assert detect(source, "--out", out)[0] == 0
    written = parquet.read_table(out)
    assert written.select(table.column_names).equals(parquet.read_table(source))
    assert written["sopo_status"].to_pylist() == ["clean", "hallucinated"]

    other = save(tmp_path / "other.jsonl", [{"context": "In 4.", "response": "In 4.", "day": "today"}])
    assert detect(source, other, "--out", out)[0] == 0
    written = parquet.read_table(out)
    assert written["day"].to_pylist() == ["2024-05-06", "2024-05-07", "today"]
    assert written["cost"].to_pylist() == [Decimal("1.10"), Decimal("22.05"), None]


def test_a_csv_read_as_labels_has_the_same_text_and_spans(detect, tmp_path):
    responses = ["- It is 7.", "'- It is 7.", "=7", "'It is 7.'"]
    rows = [{"id": str(n), "context": "- It is 1.", "response": text} for n, text in enumerate(responses)]
    detect(save(tmp_path / "logs.jsonl", rows), "--out", tmp_path / "out.csv")
    found = load_examples(f"{tmp_path}/out.csv?spans=sopo_spans")
    assert [(each.context, each.response, each.quotes) for each in found] == [
        ("- It is 1.", text, ["7"]) for text in responses
    ]


@given(st.text("'=-+@ 1a", max_size=5))
def test_the_guard_against_formulas_can_be_undone(cell):
    assert rearm(disarm(cell)) == cell


def test_a_csv_keeps_unnamed_columns_and_the_cells_of_a_malformed_row(detect, tmp_path):
    source, out = tmp_path / "logs.csv", tmp_path / "out.csv"
    source.write_text(",,id,context,response\nleft,right,a,In 1.,In 1.\nup,down,b,In 2.,Well, in 2.\n")
    assert detect(source, "--out", out)[0] == 1
    with out.open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert (header[2:5], header[6]) == (["id", "context", "response"], "sopo_row")
    assert first[:6] == ["left", "right", "a", "In 1.", "In 1.", ""]
    assert second[:6] == ["up", "down", "b", "In 2.", "Well", " in 2."]
