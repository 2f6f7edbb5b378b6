import json

import pytest

from sopo import InputError, load_examples
from sopo.data.sources import load_dataset
from tests.support.examples import CONTEXT, RESPONSE, save

TEXTS = {"context": CONTEXT, "response": RESPONSE}
SPAN = {"value": {"start": 21, "end": 25, "text": "1987", "labels": ["wrong"]}}


def task(*annotations):
    return {"data": {"context": CONTEXT, "text": RESPONSE}, "annotations": list(annotations)}


def choice(name, word, **fields):
    return {"result": [{"from_name": name, "value": {"choices": [word]}}], **fields}


def test_tasks_that_nobody_reviewed_are_skipped_and_counted(tmp_path, capfd):
    predicted = task() | {"predictions": [{"result": [SPAN]}]}
    rows = [
        predicted,
        task({"result": [SPAN]}),
        task({"result": [], "was_cancelled": True}),
        task({"result": []}),
    ]
    dataset = load_dataset(str(save(tmp_path / "a.jsonl", rows)))
    assert [(each.id, each.quotes) for each in dataset.train] == [("2", ["1987"]), ("4", [])]
    assert (dataset.provenance["unreviewed_tasks"], "skipping 2 of 4" in capfd.readouterr().err) == (2, True)
    (tmp_path / "a.csv").write_text("context,text,label,annotation_id\nc,Seen.,,7\nc,Unseen.,,\n")
    assert [each.response for each in load_examples(str(tmp_path / "a.csv"))] == ["Seen."]


@pytest.mark.parametrize(
    "rows",
    [
        [TEXTS | {"hallucinated": True}, TEXTS | {"hallucinated": False}],
        [TEXTS | {"Is faithful": "no"}, TEXTS | {"Is faithful": "YES"}],
        [task(choice("faithfulness", "No")), task(choice("faithfulness", "Yes"))],
        [task(choice("v", word), choice("helpful", "Yes")) for word in ("Unfaithful", "Faithful")],
        [TEXTS | {"label": 1}, TEXTS | {"label": 0}],
        [TEXTS | {"label": "unsupported"}, TEXTS | {"label": "Not hallucinated"}],
        [task(choice("verdict", "Hallucinated")), task(), task(choice("verdict", "Faithful"))],
        [
            task(choice("supported", "No")),
            task(choice("supported", "No"), choice("supported", "Yes", ground_truth=True)),
        ],
    ],
)
def test_yes_and_no_are_read_by_what_their_name_asks(tmp_path, rows):
    assert [each.label for each in load_examples(str(save(tmp_path / "a.jsonl", rows)))] == [True, False]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([TEXTS | {"hallucinated": True}, TEXTS], "must be yes or no"),
        ([TEXTS | {"label": "yes"}, TEXTS | {"label": "maybe"}], "must be yes or no"),
        ([TEXTS | {"label": [[0, 3]]}, TEXTS | {"label": "yes"}], "spans must be a list"),
        (
            [task(choice("label", "Yes")), task(choice("label", "Yes"), choice("label", "No"))],
            "its labels differ",
        ),
        ([task(choice("label", "Yes")), task({"result": []})], "must be yes or no"),
    ],
)
def test_a_row_without_a_clear_label_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load_examples(str(save(tmp_path / "a.jsonl", rows)))


def test_they_serve_for_evaluation_and_never_for_training(sopo, tmp_path):
    wrong = "Purple elephants painted frozen volcanoes."
    lines = ["context,response,hallucinated,split", f"c,{wrong},yes,", "c,Hm.,yes,", "c,Hm.,yes,train"]
    (data := tmp_path / "a.csv").write_text("\n".join(lines))
    code, output, errors = sopo(
        "eval", "--model", "word-overlap", "--data", data, "--out", tmp_path / "e", "--json"
    )
    assert (code, json.loads(output)["primary"]) == (0, {"metric": "case_f1", "value": pytest.approx(2 / 3)})
    assert "hallucinated=yes counts as hallucinated" in errors
    assert ("1 training rows are left out" in errors, load_dataset(str(data)).train) == (True, [])


def test_yes_to_another_question_is_no_label(tmp_path):
    with pytest.raises(InputError, match="hold choices"):
        load_examples(str(save(tmp_path / "a.jsonl", [task(choice("is_correct", "Yes"))])))
