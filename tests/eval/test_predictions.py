import json

import pytest

from sopo.core.answer import format_answer
from tests.support.examples import row, save


@pytest.fixture
def gold(tmp_path):
    return save(tmp_path / "gold.jsonl", [row(1), row(2, spans=[])])


@pytest.mark.parametrize(
    "added",
    [
        {"quotes": []},
        {"output": format_answer([])},
        {"output": "Sorry."},
        {"predicted_label": 0},
        {"quotes": [], "status": "ok"},
        {"predicted_spans": []},
        {"output": format_answer(["1987"]), "finish_reason": "length"},
    ],
)
def test_gold_labels_in_a_copy_of_the_labelled_file_are_no_prediction(sopo, gold, tmp_path, added):
    copy = save(tmp_path / "copy.jsonl", [row(1, **added), row(2, spans=[], **added)])
    assert json.loads(sopo("score", copy, "--data", gold, "--json")[1])["case"]["f1"] == 0


def test_gold_labels_never_stand_in_for_a_missing_prediction(sopo, gold, tmp_path):
    path = save(tmp_path / "a.jsonl", [row(1), row(2, spans=[], quotes=[])])
    code, _, errors = sopo("score", path, "--data", gold)
    assert (code, "line 1: no prediction" in errors) == (2, True)


@pytest.mark.parametrize("column", ["prediction", "my_model"])
@pytest.mark.parametrize("flags", [[], ["--partial"]])
def test_a_copy_of_the_gold_file_with_an_unknown_column_is_refused(sopo, gold, tmp_path, column, flags):
    rows = [row(1, **{column: []}), row(2, spans=[], **{column: []})]
    code, output, errors = sopo(
        "score", save(tmp_path / "a.jsonl", rows[: 2 - len(flags)]), "--data", gold, *flags
    )
    assert (code, output) == (2, "")
    assert "`spans` holds the gold labels" in errors and column in errors


def test_outdated_gold_labels_are_not_taken_for_the_prediction_beside_them(sopo, gold, tmp_path):
    path = save(tmp_path / "a.jsonl", [row(n, prediction=[]) for n in (1, 2)])
    code, _, errors = sopo("score", path, "--data", gold)
    assert (code, "either `spans` or `prediction`" in errors) == (2, True)


def test_spans_that_are_not_the_gold_ones_are_the_prediction(sopo, gold, tmp_path):
    path = save(tmp_path / "a.jsonl", [row(n, spans=[[21, 23]], output="<hal>") for n in (1, 2)])
    assert json.loads(sopo("score", path, "--data", gold, "--json")[1])["span"]["f1"] == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "ID;Pred Spans\n1.0;[['21', '25']]\n2;[]\n",
        'id,pred,quotes,error\n1,,"[""1987""]",False\n2,[],,None\n',
        "id,predicted_label\n1,TRUE\n2,0\n",
        json.dumps([{"id": 1, "quotes": ["1987"]}, {"id": 2, "quotes": []}], indent=1),
    ],
)
def test_predictions_are_read_in_any_format(sopo, gold, tmp_path, text):
    (tmp_path / "saved").write_text(text)
    assert json.loads(sopo("score", tmp_path / "saved", "--data", gold, "--json")[1])["case"]["f1"] == 1


def test_one_source_shows_no_difference(sopo, tmp_path):
    data = save(tmp_path / "gold.jsonl", [row(n) for n in range(20)])
    none = save(tmp_path / "none.jsonl", [{"id": n, "spans": []} for n in range(20)])
    right = save(tmp_path / "right.jsonl", [{"id": n, "spans": [[21, 25]]} for n in range(20)])
    gap = json.loads(sopo("compare", none, right, "--data", data, "--json")[1])["systems"][1]["difference"]
    assert gap == {"value": 1, "low": -1, "high": 1, "p": 1, "p_holm": 1, "paired_seeds": False}


def test_paired_files_show_a_lead_that_the_spread_of_their_seeds_hides(sopo, tmp_path):
    data = save(tmp_path / "gold.jsonl", [row(n, source_id=n) for n in range(200)])
    for name, lead in [("theirs", 0), ("ours", 20)]:
        for seed, found in enumerate([40, 100, 160]):
            rows = [{"id": n, "spans": [[21, 25]] if n < found + lead else []} for n in range(200)]
            save(tmp_path / f"{name}-{seed}.jsonl", rows)
    command = ["compare", tmp_path / "theirs-*", tmp_path / "ours-*", "--data", data, "--json"]
    assert json.loads(sopo(*command)[1])["systems"][1]["difference"]["low"] < 0
    gap = json.loads(sopo(*command, "--paired")[1])["systems"][1]["difference"]
    assert gap["paired_seeds"] and gap["low"] > 0
    (tmp_path / "ours-0.jsonl").unlink()
    assert "cannot pair 2 runs" in sopo(*command, "--paired")[2]


def test_on_faithful_rows_systems_are_compared_by_accuracy_and_false_alarms(sopo, tmp_path):
    data = save(tmp_path / "gold.jsonl", [row(n, spans=[], source_id=n) for n in range(8)])
    words = ["compare", "flag-everything", "word-overlap", "--data", data, "--json"]
    result = json.loads(sopo(*words)[1])
    assert (result["metric"], [each["false_alarm_rate"] for each in result["systems"]]) == (
        "accuracy",
        [1, 0],
    )
    code, _, errors = sopo(*words, "--metric", "span_f1")
    assert (code, "span_f1 is undefined" in errors) == (2, True)


def test_the_false_alarm_rate_is_compared_on_the_faithful_rows_that_have_an_answer(sopo, tmp_path):
    rows = [row(n, spans=[] if n < 50 else [[21, 25]], source_id=n) for n in range(60)]
    flags = ["--data", save(tmp_path / "gold.jsonl", rows), "--metric", "false_alarm_rate"]
    answers = [{"id": n, "predicted_label": None if 40 <= n < 50 else n < 10 or n >= 50} for n in range(60)]
    ours = save(tmp_path / "ours.jsonl", answers)
    result = json.loads(sopo("compare", "flag-everything", ours, *flags, "--json")[1])
    system = result["systems"][1]
    assert (result["n"], result["units"], system["failure_rate"]) == (50, 50, 0.2)
    assert (system["value"], system["false_alarm_rate"], system["difference"]["value"]) == (0.25, 0.25, -0.75)
    error = 1.96 * (0.25 * 0.75 / 40) ** 0.5
    assert [system["low"], system["high"]] == pytest.approx([0.25 - error, 0.25 + error], abs=0.02)
    assert "50 test rows that are faithful" in sopo("compare", ours, *flags)[1]

    silent = save(tmp_path / "silent.jsonl", [{"id": n, "error": "no reply"} for n in range(60)])
    code, _, errors = sopo("compare", silent, *flags)
    assert (code, "answered no faithful row" in errors) == (2, True)
    save(tmp_path / "gold.jsonl", rows[50:])
    code, _, errors = sopo("compare", "flag-everything", *flags)
    assert (code, "no row is faithful" in errors) == (2, True)


def test_flagging_nothing_gains_no_f1_in_draws_without_an_error(sopo, tmp_path):
    rows = [row(n, spans=[] if n else [[21, 25]], source_id=n) for n in range(8)]
    words = ["compare", "word-overlap", "--data", save(tmp_path / "gold.jsonl", rows), "--json"]
    assert json.loads(sopo(*words)[1])["systems"][0]["high"] == 0
