import json

import pytest

from sopo.core.answer import format_answer
from tests.support.examples import row, save


@pytest.fixture
def gold(tmp_path):
    return save(tmp_path / "gold.jsonl", [row(1), row(2, spans=[])])


@pytest.mark.parametrize(
    "added", [{"quotes": []}, {"output": format_answer([])}, {"output": "Sorry."}, {"predicted_label": 0}]
)
def test_gold_labels_in_a_copy_of_the_labelled_file_are_no_prediction(sopo, gold, tmp_path, added):
    copy = save(tmp_path / "copy.jsonl", [row(1, **added), row(2, spans=[], **added)])
    assert json.loads(sopo("score", copy, "--data", gold, "--json")[1])["case"]["f1"] == 0


def test_two_predictions_that_disagree_are_refused(sopo, gold, tmp_path):
    path = save(tmp_path / "a.jsonl", [{"id": 1, "spans": [[21, 25]], "quotes": []}])
    code, _, errors = sopo("score", path, "--data", gold)
    assert (code, "line 1: `spans` and `quotes` disagree" in errors) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "ID;Pred Spans\n1;[[21, 25]]\n2;[]\n",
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
    gap = json.loads(sopo("compare", none, data, "--data", data, "--json")[1])["systems"][1]["difference"]
    assert gap == {"value": 1, "low": -1, "high": 1, "p": 1, "p_holm": 1}
