import json

import pytest

from sopo import load_examples
from tests.support.examples import row, save
from tests.support.runs import launch


@pytest.fixture
def data(tmp_path):
    return save(tmp_path / "data.jsonl", [row("a", task="QA"), row("b", spans=[], task="Summary")])


@pytest.fixture
def score(sopo, tmp_path):
    def run(predictions, source, *flags):
        path = save(tmp_path / "p.jsonl", predictions) if isinstance(predictions, list) else predictions
        code, output, errors = sopo("score", path, "--data", source, "--json", *flags)
        return json.loads(output) if code == 0 else (code, output, errors)

    return run


def percent(fraction):
    return round(100 * fraction, 2)


def test_the_published_scores_of_other_detectors(score, real_data):
    source, folder = f"ragtruth:{real_data / 'ragtruth'}", real_data / "predictions"
    result = score(folder / "modernbert_large_spans.jsonl", source)
    assert [percent(value) for value in result["span"].values()] == [69.54, 49.27, 57.67]
    by_task = {task: percent(scores["span"]["f1"]) for task, scores in result["tasks"].items()}
    assert by_task == {"Summary": 41.79, "QA": 65.19, "Data2txt": 57.45}
    assert (result["n"], result["tasks"]["QA"]["n"], percent(result["case"]["f1"])) == (2700, 900, 79.50)
    result = score(folder / "lettucedetect_large_example_level.jsonl", source)
    assert (result["span"], percent(result["case"]["f1"])) == (None, 79.23)
    assert score(folder / "gpt4o_mini_quotes.jsonl", source)[0] == 2
    result = score(folder / "gpt4o_mini_quotes.jsonl", source, "--partial")
    assert result["n"] == 301
    assert 0 < result["unlocated_quotes"] <= 28


def test_gold_and_flagging_everything_on_real_data(score, real_data):
    source = f"ragtruth:{real_data / 'ragtruth'}"
    examples = load_examples(source)
    result = score([{"id": e.id, "spans": e.spans} for e in examples], source)
    assert (result["span"]["f1"], result["case"]["f1"]) == (1, 1)
    result = score([{"id": e.id, "quotes": e.quotes} for e in examples], source)
    assert percent(result["span"]["f1"]) >= 99.96
    assert result["case"]["f1"] == 1
    result = score([{"id": e.id, "spans": [[0, len(e.response)]]} for e in examples], source)
    figures = result["span"]["f1"], result["tasks"]["QA"]["span"]["f1"], result["case"]["f1"]
    assert list(map(percent, figures)) == [7.82, 10.17, 51.77]


def test_scores_are_micro_averages(score, tmp_path):
    rows = [row(name, response="x" * 100, spans=[[0, size]]) for name, size in (("a", 10), ("b", 90))]
    result = score(
        [{"id": "a", "spans": [[0, 10]]}, {"id": "b", "spans": []}], save(tmp_path / "d.jsonl", rows)
    )
    assert result["span"]["f1"] == pytest.approx(0.182, abs=5e-4)


def test_a_failed_row_predicts_nothing_and_an_unlocated_quote_makes_the_case_positive(score, data):
    result = score([{"id": "a", "output": "Sorry."}, {"id": "b", "pred": ["not in there"]}], data)
    assert (result["failed"], result["unlocated_quotes"], result["span"]["f1"]) == (1, 1, 0)
    assert result["tasks"]["Summary"]["false_alarm_rate"] == 1


@pytest.mark.parametrize(
    ("predictions", "cause"),
    [
        ([{"id": "a", "label": 1}], "1 id is missing (b)"),
        ([{"id": name, "label": 1} for name in "abc"], "1 id is not in this split (c)"),
        ([{"id": name, "label": 1} for name in "aab"], "line 2: id a is also at"),
        ([{"id": "a", "label": 0.7}], "line 1: `label` must be"),
        ([{"id": "a", "verdict": 1}], "line 1: no prediction"),
        ([{"id": "a", "spans": [[0, 999]]}], "line 1: span [0, 999)"),
        ([{"id": "a", "label": 1}, {"id": "b", "spans": []}], "some rows have spans"),
    ],
)
def test_unusable_predictions_exit_2_with_one_message(score, data, predictions, cause):
    code, output, errors = score(predictions, data)
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert "p.jsonl" in errors
    assert cause in errors


def test_partial_scores_say_what_they_leave_out(sopo, data, tmp_path):
    path = save(tmp_path / "p.jsonl", [{"id": "a", "quotes": ["1987"]}, {"id": "z", "quotes": []}])
    code, output, _ = sopo("score", path, "--data", data, "--partial")
    assert code == 0
    assert all(part in output for part in ("QA", "100.00", "1 rows have no prediction", "1 predictions have"))


@pytest.mark.parametrize(("flagged", "rate"), [("", "0.00"), ("a", "25.00")])
def test_faithful_rows_have_a_false_alarm_rate_and_no_f1(sopo, score, tmp_path, flagged, rate):
    data = save(tmp_path / "d.jsonl", [row(name, spans=[]) for name in "abcde"])
    answers = [{"id": name, "quotes": ["1987"] if name == flagged else []} for name in "abcd"]
    result = score([*answers, {"id": "e", "error": "no reply"}], data)
    assert {*result["span"].values(), *result["case"].values(), result["primary"]["value"]} == {None}
    assert result["false_alarm_rate"] == float(rate) / 100
    output = sopo("score", tmp_path / "p.jsonl", "--data", data)[1]
    overall = next(line for line in output.splitlines() if "overall" in line)
    assert overall.split()[-7:] == [*"------", rate] and "false alarms %" in output


def test_help_and_score_do_not_import_torch(data, tmp_path):
    answers = save(tmp_path / "p.jsonl", [{"id": name, "quotes": []} for name in "ab"])
    for words in (["--help"], ["train", "--help"], ["score", answers, "--data", data]):
        result = launch("-X", "importtime", "-m", "sopo", *words)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "sopo.cli" in imported
        assert not imported & {"torch", "transformers", "deepspeed"}


def test_prepare_writes_parts_that_read_back(sopo, tmp_path):
    assert sopo("prepare", "synthetic", "--out", tmp_path)[0] == 0
    assert load_examples(str(tmp_path / "validation.jsonl")) == load_examples("synthetic", "validation")
    assert sopo("prepare", "synthetic", "--out", tmp_path)[0] == 2
