import gzip
import json

import pytest

from sopo import InputError, load_examples
from sopo.data.labelled import labelled_row, read_labelled
from tests.support.examples import row, save

CAFE = "🙂 Café\r\nopened in 1987."


@pytest.fixture
def read(tmp_path):
    return lambda *rows: load_examples(str(save(tmp_path / "mine.jsonl", rows)))


def test_offsets_count_code_points_and_survive_a_round_trip(read):
    (example,) = read(row(response=CAFE, spans=[{"start": 18, "end": 22, "text": "1987"}, [0.0, 1.0]]))
    assert example.quotes == ["🙂", "1987"]
    assert read(labelled_row(example)) == [example]


@pytest.mark.parametrize("start", [19, 22, 17], ids=["utf-16", "bytes", "crlf folded"])
def test_offsets_in_other_units_are_caught_against_their_text(read, start):
    with pytest.raises(InputError, match=r"line 1: .*it stands at \[18, 22\)"):
        read(row(response=CAFE, spans=[{"start": start, "end": start + 4, "text": "1987"}]))


@pytest.mark.parametrize(
    ("context", "text"),
    [
        ("| a | b |\n|---|---|", "| a | b |\n|---|---|"),
        (["a, b", "c"], "a, b\n\nc"),
        ({"name": "Café", "wifi": None}, '{"name": "Café", "wifi": null}'),
    ],
)
def test_a_context_may_be_a_string_passages_or_a_record(read, context, text):
    assert read(row(context=context))[0].context == text


@pytest.mark.parametrize("context", [[], [""], "   ", None, {}, [None]])
def test_an_empty_context_is_refused(read, context):
    with pytest.raises(InputError, match=r"line 1: .*context"):
        read(row(context=context))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": "a"}, "also at .*line 1"),
        ({"id": True}, "string or a whole number"),
        ({"response": None}, "`response` is missing"),
        ({"response": 5}, "must be a string"),
        ({"response": "x" * 1_000_001}, "the limit is 1,000,000"),
        ({"response": "\ud83d"}, "surrogate"),
        ({"context": ["p"] * 1001}, "the limit is 1,000"),
        ({"context": json.loads("[" * 101 + '"p"' + "]" * 101)}, "more than 100 deep"),
        ({"spans": None}, "`spans` is missing"),
        ({"spans": "[[0, 1]]"}, "must be a list"),
        ({"spans": [[5, 500]]}, "outside"),
        ({"spans": [[5, 5]]}, "empty"),
        ({"spans": ["1987"]}, "a span is"),
        ({"split": "spare"}, "`split` must be"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(read, fields, cause):
    with pytest.raises(InputError, match=f"mine.jsonl, line 2: .*{cause}"):
        read(row("a"), row("b") | fields)


def test_byte_order_marks_blank_lines_crlf_and_gzip_are_read(tmp_path):
    content = f"\ufeff{json.dumps(row(1))}\r\n\r\n{json.dumps(row(2))}".encode()
    for name, stored in [("a.jsonl", content), ("a.jsonl.gz", gzip.compress(content))]:
        (tmp_path / name).write_bytes(stored)
        assert [example.id for example in load_examples(str(tmp_path / name))] == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b'{"id": ', "line 1: not valid JSON"),
        (b"[1]", "one JSON object"),
        (b"{\0}\0", "not valid JSON"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jsonl.*{cause}"):
        load_examples(str(tmp_path / "a.jsonl"))


def test_a_split_column_in_another_case_keeps_test_rows_out_of_training(tmp_path):
    rows = [row(str(n), Split="test" if n else "train", Question="When?") for n in range(3)]
    data = read_labelled(save(tmp_path / "rows.jsonl", rows))
    assert (len(data.train), len(data.test), data.test[0].question) == (1, 2, "When?")


def test_reasoning_is_no_part_of_a_labelled_response(read):
    thought = "<think>Maybe 1980?</think>\n"
    (example,) = read(row(response=thought + "In 1987.", spans=[[30, 34]]))
    assert (example.response, example.quotes, example.columns) == (
        "In 1987.",
        ["1987"],
        {"reasoning": thought},
    )
    with pytest.raises(InputError, match="line 1: a span lies in the model's reasoning"):
        read(row(response=thought + "In 1987.", spans=[[13, 17]]))


def test_further_columns_never_change_a_row_that_is_written_and_read_again(read, tmp_path):
    given = {
        "doc": "c",
        "context": "x",
        "context_2": "y",
        "original_context": "z",
        "Question": "x",
        "ask": "q",
    }
    path = save(tmp_path / "a.jsonl", [given | {"answer": "r", "spans": []}])
    (example,) = load_examples(f"{path}?context=doc&question=ask")
    assert sorted(example.columns.values()) == ["x", "x", "y", "z"]
    assert read(labelled_row(example)) == [example]


def test_spans_under_a_second_name_are_not_passed_over(read):
    with pytest.raises(InputError, match="the spans could be `spans` or `labels`"):
        read({"context": "c", "response": "In 1987.", "spans": [], "labels": [[3, 7]]})


def test_a_column_is_found_however_many_forms_of_row_come_before_it(tmp_path):
    rows = [row(n, **{f"note {n}": 1}) for n in range(1001)] + [row("last", context="Other.", split="test")]
    assert [each.id for each in read_labelled(save(tmp_path / "a.jsonl", rows)).test] == ["last"]


def test_a_task_may_be_a_number(tmp_path):
    row = {"id": 1, "context": "c", "response": "r", "spans": [], "task_type": 2}
    assert load_examples(str(save(tmp_path / "a.jsonl", [row])))[0].task == "2"
